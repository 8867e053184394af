"""forgec compiles a typed subset of Python to GPU and CPU code.

The public names are those in `__all__` here, in `forgec.intrinsics` and in `forgec.stdlib`.
"""

from typing import TYPE_CHECKING

from forgec import intrinsics, lazy, stdlib, stored
from forgec.array.core import Array
from forgec.array.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    fetch,
    full,
    ones,
    ones_like,
    pinned,
    scratch,
    to_device,
    to_host,
    zeros,
    zeros_like,
)
from forgec.array.transfers import transfer
from forgec.backends.device import Device
from forgec.backends.registry import default_device, devices, peer_devices, use_device
from forgec.compiler.compiled import Compiled
from forgec.errors import CompileError, DeviceError, InternalError, KernelError
from forgec.intrinsics import *  # noqa: F403
from forgec.runtime.checking import checked
from forgec.runtime.kernel import Kernel, from_source, kernel
from forgec.runtime.pickling import portable
from forgec.runtime.streams import Event, Graph, Stream, current_stream, synchronize
from forgec.types.composites import Const
from forgec.types.dtypes import dtype
from forgec.version import VERSION

if TYPE_CHECKING:
    from forgec.array.gradients.checkpointing import checkpoint
    from forgec.array.gradients.custom import custom_vjp, stop_gradient
    from forgec.array.gradients.jax_ops import jax_op
    from forgec.array.gradients.torch_ops import torch_op
    from forgec.array.gradients.transforms import grad, jvp, value_and_grad, vjp
    from forgec.tuning.autotuning import Autotuned, autotune
    from forgec.tuning.timing import Benchmark, benchmark
else:
    __getattr__, __dir__ = lazy.exports(__name__)

stored.serve_old_paths()

__version__ = VERSION
__all__ = [
    "Array",
    "Autotuned",
    "Benchmark",
    "CompileError",
    "Compiled",
    "Const",
    "Device",
    "DeviceError",
    "Event",
    "Graph",
    "InternalError",
    "Kernel",
    "KernelError",
    "Stream",
    "arange",
    "asarray",
    "autotune",
    "benchmark",
    "checked",
    "checkpoint",
    "current_stream",
    "custom_vjp",
    "default_device",
    "devices",
    "dtype",
    "empty",
    "empty_like",
    "fetch",
    "from_source",
    "full",
    "grad",
    "intrinsics",
    "jax_op",
    "jvp",
    "kernel",
    "ones",
    "ones_like",
    "peer_devices",
    "pinned",
    "portable",
    "scratch",
    "stdlib",
    "stop_gradient",
    "synchronize",
    "to_device",
    "to_host",
    "torch_op",
    "transfer",
    "use_device",
    "value_and_grad",
    "vjp",
    "zeros",
    "zeros_like",
    *intrinsics.__all__,
]
