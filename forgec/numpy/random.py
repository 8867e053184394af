"""`numpy.random`'s everyday names for `stdlib.random`. A seed gives other numbers than it does in NumPy."""

from __future__ import annotations

import math
import secrets
from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.array.creation import Where
from forgec.array.functions import making
from forgec.backends.device import Device
from forgec.backends.registry import default_device
from forgec.numpy import distributions
from forgec.runtime import layout
from forgec.stdlib import random as philox
from forgec.stdlib.sorting.top_k import top_k

_LEAST, _MOST, _EXACT = 1e-300, 1e300, 2.0**52


def _gamma(seed: Any, counter: Any, shape: Any, scale: Any) -> Any:
    return scale * distributions.gamma(seed, counter, shape) if shape else 0.0


def _gumbel(seed: Any, counter: Any, loc: Any, scale: Any) -> Any:
    return loc - scale * math.log(max(philox.exponential(seed, counter, np.float64), _LEAST))


class Generator(philox.Generator):
    """`stdlib.random.Generator`, with more of NumPy's methods."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), *super().__reduce__()[1:]

    def random(self, size: Any = None, dtype: Any = np.float64) -> Array:
        return self.uniform(size=size, dtype=dtype)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Array:
        return self.normal(size=size, dtype=dtype)

    def standard_exponential(self, size: Any = None, dtype: Any = np.float64) -> Array:
        return self.exponential(size=size, dtype=dtype)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        size = np.broadcast_shapes(np.shape(loc), np.shape(scale)) if size is None else size
        return self.exponential(scale, size) - self.exponential(scale, size) + self._real(loc)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        return self._draw(_gumbel, size, np.float64, loc=(loc, -_MOST, _MOST), scale=(scale, 0, _MOST))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Array:
        return self._draw(_gamma, size, dtype, shape=(shape, 0, _MOST), scale=(scale, 0, _MOST))

    def chisquare(self, df: Any, size: Any = None) -> Array:
        return self.gamma(self._real(df) / 2, 2.0, size)

    def beta(self, a: Any, b: Any, size: Any = None, dtype: Any = np.float64) -> Array:
        return self._draw(distributions.beta, size, dtype, a=(a, _LEAST, _MOST), b=(b, _LEAST, _MOST))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        return self._draw(distributions.binomial, size, np.int64, n=(self._whole(n), 0, _EXACT), p=(p, 0, 1))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        return self._draw(distributions.poisson, size, np.int64, lam=(lam, 0, _EXACT))

    def _draw(
        self, distribution: Any, size: Any, dtype: Any, **parameters: tuple[Any, float, float]
    ) -> Array:
        """Each parameter comes with its least and greatest value. Outside those a draw might never end."""
        values = tuple(self._real(value) for value, _, _ in parameters.values())
        for value, (name, (_, least, most)) in zip(values, parameters.items(), strict=True):
            if not np.all((least <= value) & (value <= most)):
                raise ValueError(f"`{name}` must be from {least:g} to {most:g}, not {value}")
        return self._fill(distribution, values, size, dtype)

    def shuffle(self, x: Array) -> None:
        x[...] = self.permutation(x)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Array:
        is_count, shape = not np.ndim(a), () if size is None else layout.as_shape(size)
        n, count = int(a) if is_count else len(a), math.prod(shape)
        if p is not None:
            p = making.asarray(p, float, device=self.device)
            if p.shape != (n,) or (p < 0).any() or not abs(p.sum() - 1) < 1e-4:
                raise ValueError(f"`p` must be {n} probabilities that add up to 1")
        if not replace and count > (n if p is None else int(np.count_nonzero(p))):
            raise ValueError(f"there are too few elements to choose {count} without replacement")
        if not replace:
            # Each element draws a time at its own rate, and the earliest win (Efraimidis and Spirakis).
            times = self.exponential(size=n) / (1.0 if p is None else p)
            picks = top_k(times, count, largest=False)[1].reshape(shape)[()]
        elif p is None:
            picks = self.integers(n, size=size)
        else:
            # A scan's rounding could give an element of probability 0 a sliver, so those are left out.
            (possible,) = p.nonzero()
            ends = p[possible].cumsum()
            picks = possible.take(ends[:-1].searchsorted(self.random(size) * ends[-1], "right"))
        return picks if is_count else making.asarray(a, device=self.device).take(picks, 0)


def default_rng(seed: Any = None, *, device: Where = None) -> Generator:
    """A generator on a device. Without a seed, it takes one from the operating system."""
    if isinstance(seed, Generator):
        return seed
    return Generator(secrets.randbits(64) if seed is None else seed, device)


class RandomState(Generator):
    """NumPy's older interface, which the module's own functions have too."""

    def __init__(self, seed: int | None = None, device: Where = None) -> None:
        super().__init__(secrets.randbits(64) if seed is None else seed, device)

    def rand(self, *shape: int, dtype: Any = np.float64) -> Array:
        return self.random(shape or None, dtype)

    def randn(self, *shape: int, dtype: Any = np.float64) -> Array:
        return self.standard_normal(shape or None, dtype)

    randint, random_sample = Generator.integers, Generator.random


_shared: dict[Device, Generator] = {}


def _generator() -> Generator:
    """The default device's own, which the functions below share."""
    return _shared.get(default_device()) or _shared.setdefault(default_device(), RandomState())


def seed(seed: int | None = None) -> None:
    """Starts the default device's generator afresh."""
    _shared[default_device()] = RandomState(seed)


def _method(name: str) -> Any:
    def draw(*args: Any, **kwargs: Any) -> Any:
        return getattr(_generator(), name)(*args, **kwargs)

    draw.__name__ = draw.__qualname__ = name
    return draw


_FUNCTIONS = """
    rand randn randint random random_sample standard_normal standard_exponential uniform normal exponential
    lognormal laplace gumbel gamma chisquare beta binomial poisson permutation shuffle choice
""".split()
globals().update({name: _method(name) for name in _FUNCTIONS})
