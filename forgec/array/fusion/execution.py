"""Computes nodes of a graph, with a call of a primitive for each kernel that the scheduler gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from forgec.array.core import Array
from forgec.array.fusion.graph import Kind, Node, in_order, is_tuple
from forgec.array.fusion.products import map_product
from forgec.array.fusion.scheduler import Dims, Domain, Kernel, schedule
from forgec.array.fusion.stencils import find_stencils, map_stencils
from forgec.runtime.views import Shape, View
from forgec.stdlib import elementwise
from forgec.stdlib.multiplication.functions import matmul
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.expressions import expression
from forgec.stdlib.planning.hints import Function
from forgec.stdlib.planning.operands import Input, alone, together
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.rows.planning import fold_rows
from forgec.stdlib.rows.program import Program
from forgec.types.composites import Composite
from forgec.types.dtypes import to_dtype

Launch = Callable[[Primitive, Sequence[Any], dict[str, Any]], Any]


def compute(launch: Launch, roots: Sequence[Node], outs: Sequence[Array | None] = ()) -> list[Array]:
    """An array for each root: its item of `outs`, or a new one. No root sees what is written to those."""
    run = Run(launch, roots)
    kernels = schedule(run.entries, run.roots)
    targets = {at: out for at, out in zip(run.roots, outs, strict=False) if out is not None}
    late: dict[int, Array] = {}
    for number, kernel in enumerate(kernels if targets else (), 1):
        for at in targets.keys() & kernel.roots:
            if any(run.reads(later, targets[at]) for later in kernels[number:]):
                late[at] = targets.pop(at)
    for kernel in kernels:
        run.perform(kernel, tuple(map(targets.get, kernel.roots)), bool(targets))
    for at, target in late.items():
        launch(elementwise.copy, (run.arrays[at], target), {})
    return [run.arrays[at] for at in run.roots]


@Primitive
def map_partly_in_place(plan: Plan, f: Function, xs: Any, out: tuple[View | None, ...]) -> Any:
    """`map(f, *xs, out=out)`, with a new array for each None."""
    x = arguments.as_input(xs, "xs", f)
    shape, element = arguments.shape_of(x), inference.element_of(plan.target, x)
    pairs = zip(out, cast(Composite, element).members, strict=True)
    given = tuple(plan.result(shape, to_dtype(type_)) if each is None else each for each, type_ in pairs)
    return elementwise.map.planner(plan, f, *xs, out=given)


def as_input(launch: Launch, root: Node) -> Input:
    """A `map` as an operand of a primitive. The folds and products beneath it are stored first."""
    run = Run(launch, [root])
    *earlier, last = schedule(run.entries, run.roots, False)
    for kernel in earlier:
        run.perform(kernel, (None,) * len(kernel.roots), False)
    return run.input(last)


class Run:
    """A graph with its nodes numbered. An array that several nodes read counts once."""

    def __init__(self, launch: Launch, roots: Sequence[Node]) -> None:
        self._launch = launch
        self._names = {1: 0}
        self._dims: dict[Shape, Dims] = {(): ()}
        self.nodes: list[Node] = []
        self.arrays: dict[int, Any] = {}  # by number, what is in memory, and the plain values
        numbers: dict[Node, int] = {}
        by_source: dict[int, int] = {}
        entries: list[Any] = []
        for node in in_order(roots):
            number = len(entries)
            if node.kind == Kind.SOURCE:
                if (known := by_source.setdefault(id(node.source), number)) != number:
                    numbers[node] = known
                    continue
                self.arrays[number] = node.source
            numbers[node] = number
            entry = node.kind, tuple(map(numbers.__getitem__, node.operands)), self._named(node.shape)
            entries.append(entry + self._folding(node) if Kind.REDUCE <= node.kind <= Kind.SCAN else entry)
            self.nodes.append(node)
        self.entries, self.roots = tuple(entries), tuple(map(numbers.__getitem__, roots))

    def _named(self, shape: Shape) -> Dims:
        if (dims := self._dims.get(shape)) is None:
            dims = self._dims[shape] = tuple(self._names.setdefault(n, len(self._names)) for n in shape)
        return dims

    def _folding(self, node: Node) -> tuple[Dims, Domain]:
        over, folding = self._named(node.function.over), node.function
        longer = [axis for axis, name in enumerate(over) if name]
        axes = tuple(at for at, axis in enumerate(longer) if axis in folding.axes)
        return over, Domain(tuple(filter(None, over)), axes, folding.direction)

    def reads(self, kernel: Kernel, target: Array) -> bool:
        nodes = [self.nodes[at] for at in kernel.sources]
        nodes += () if kernel.product is None else self.nodes[kernel.product].operands
        return any(isinstance(node.source, View) and node.source.overlaps(target) for node in nodes)

    def perform(self, kernel: Kernel, outs: tuple[Array | None, ...], overwrites: bool) -> None:
        """If any kernel `overwrites` sources, what this one stores cannot be computed again."""
        first, out = self.nodes[kernel.roots[0]], outs[0] if len(outs) == 1 else outs
        out = None if all(each is None for each in outs) else out
        if kernel.folds == kernel.roots and len(kernel.roots) == 1 and not is_tuple(first.element):
            results = [self._fold_alone(first, out)]
        elif kernel.folds:
            results = self._fold_rows(kernel, out)
        elif kernel.product is not None:
            results = [self._multiply(kernel, out)]
        else:
            results = self._map(self.input(kernel), first.shape, out)
            results = results if len(kernel.roots) > 1 else [results]
        for number, at, array, given in zip(kernel.roots, kernel.layout.outputs, results, outs, strict=True):
            node = self.nodes[number]
            if given is None and array._shape != node.shape and at not in kernel.layout.summed:
                array = array.reshape(node.shape)
            self.arrays[number] = array = array if given is None else given
            if node.has_folds or overwrites:
                node.become(array)

    def input(self, kernel: Kernel) -> Input:
        """An elementwise kernel's sources and function. With several roots, that gives a tuple."""
        functions, wiring = [self.nodes[at].function for at in kernel.steps], kernel.wiring
        if len(kernel.roots) > 1:
            functions, wiring = [*functions, together], (*wiring, kernel.layout.outputs)
        return Input(self._sources(kernel), expression(len(kernel.sources), functions, wiring))

    def _sources(self, kernel: Kernel) -> tuple[Any, ...]:
        """Those of an elementwise kernel, in shapes that broadcast. None stands for its product."""
        sources: tuple[Any, ...] = tuple(map(self.arrays.get, kernel.sources))
        if not kernel.reshapes:
            return sources
        shape = self.nodes[kernel.roots[0]].shape
        longer = [axis for axis, length in enumerate(shape) if length != 1]
        reshaped = []
        for number, source, placement in zip(kernel.sources, sources, kernel.layout.placements, strict=True):
            own = [longer[axis] for axis in placement if axis is not None]
            is_array = isinstance(source, Array) or (source is not None and self.nodes[number].shape)
            wanted = tuple(length if axis in own else 1 for axis, length in enumerate(shape))
            reshaped.append(source.reshape(wanted) if is_array else source)
        return tuple(reshaped)

    def _map(self, x: Input, shape: Shape, out: Any) -> Any:
        if type(out) is tuple and any(each is None for each in out):
            return self._launch(map_partly_in_place, (x.make, x.sources), {"out": out})
        if (not isinstance(out, Array) or out.shape == shape) and (
            stencils := find_stencils(x.sources, shape)
        ):
            return self._launch(map_stencils, (x.make, x.sources, stencils), {"out": out})
        return self._launch(elementwise.map, (x.make, *x.sources), {"out": out})

    def _fold_alone(self, node: Node, out: Any) -> Any:
        folding = node.function
        options = dict(folding.options, out=out)
        parts = node.operands[: folding.parts]
        if all(part.kind == Kind.SOURCE for part in parts):
            x: Any = tuple(part.source for part in parts) if folding.is_tuple else parts[0].source
        else:
            make = options.pop("map", None) or (together if folding.is_tuple else alone)
            x = as_input(self._launch, Node(Kind.MAP, make, parts, folding.over, None))
        return self._launch(folding.primitive, (x,), options)

    def _fold_rows(self, kernel: Kernel, out: Any) -> Any:
        steps = [self.nodes[at] for at in kernel.steps]
        functions = tuple(
            [each.function.step if each.kind >= Kind.REDUCE else each.function for each in steps]
        )
        sources, types = tuple(map(self.arrays.get, kernel.sources)), tuple([each.element for each in steps])
        args = sources, Program(functions, kernel.wiring), types, kernel.layout
        return self._launch(fold_rows, args, {"out": out})

    def _multiply(self, kernel: Kernel, out: Any) -> Any:
        assert kernel.product is not None
        product = self.nodes[kernel.product]
        factors, options = [each.source for each in product.operands], dict(product.function, out=out)
        if not kernel.steps:
            return self._launch(matmul, factors, options)
        (sources, function), at = self.input(kernel), kernel.sources.index(kernel.product)
        result = self.nodes[kernel.roots[0]].element
        return self._launch(
            map_product, (*factors, function, sources[:at], sources[at + 1 :], result), options
        )
