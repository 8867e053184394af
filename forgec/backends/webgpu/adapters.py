"""Finding WebGPU's adapters, and what each can do."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import wgpu

from forgec.codegen.wgsl.features import Features
from forgec.codegen.wgsl.target import WgslTarget
from forgec.compiler.target import chosen_warp_size
from forgec.errors import DeviceError

_NEEDED = "shader-int64", "subgroup", "subgroup-barrier"
_FLOAT64, _ATOMICS64 = "shader-f64", "shader-int64-atomic-all-ops"
_BUFFERS, _SHARED_BYTES = "max-storage-buffers-per-shader-stage", "max-compute-workgroup-storage-size"
_OFFSETS = "min-storage-buffer-offset-alignment", "min-uniform-buffer-offset-alignment"
_BEST_FIRST = "DiscreteGPU", "IntegratedGPU"
# Intel's compiler chooses from 8, 16 and 32 lanes for each shader.
_LEAST_LANES = {0x8086: 8}
# Lavapipe counts a subgroup's barrier as the workgroup's. Its lanes run in lockstep, and need none.
_MESA = 0x10005

# A driver may report more lanes than it runs together, so they are counted.
_COUNT_LANES = """
@group(0) @binding(0) var<storage, read_write> lanes: atomic<u32>;

@compute @workgroup_size(128)
fn count() {
    let flags = countOneBits(subgroupBallot(true));
    atomicMax(&lanes, flags.x + flags.y + flags.z + flags.w);
}
"""


@contextlib.contextmanager
def trying_to(doing: str) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        raise DeviceError(f"cannot {doing}: {error}") from None


def usable_adapters() -> list[Any]:
    """GPUs first. Direct3D's and OpenGL's adapters lack some of the features."""
    with trying_to("list WebGPU's adapters"):
        found = [each for each in wgpu.gpu.enumerate_adapters_sync() if set(_NEEDED) <= each.features]
    if not found:
        raise DeviceError(f"no Metal or Vulkan adapter has the features {', '.join(_NEEDED)}")
    return sorted(found, key=lambda each: [each.info["adapter_type"] != kind for kind in _BEST_FIRST])


def open_adapter(adapter: Any) -> Any:
    """With `FORGEC_WEBGPU_LIMITS=metal`, wgpu itself holds the device to what Apple's GPUs offer."""
    features, limits = [*_NEEDED, *adapter.features & {_FLOAT64, _ATOMICS64}], dict(adapter.limits)
    if _is_held_to_metal():
        features = list(_NEEDED)
        limits[_BUFFERS] = min(limits[_BUFFERS], Features().buffers)
        limits[_SHARED_BYTES] = min(limits[_SHARED_BYTES], 32 * 1024)
        limits |= dict.fromkeys(_OFFSETS, 256)
    with trying_to("open the device"):
        return adapter.request_device_sync(required_features=features, required_limits=limits)


def target_for(gpu: Any) -> WgslTarget:
    """A subgroup may hold several warps, so a warp only has to be no wider than any subgroup."""
    limits, vendor = gpu.limits, gpu.adapter.info["vendor_id"]
    lanes = min(_count_lanes(gpu), _LEAST_LANES.get(vendor, 32), chosen_warp_size())
    is_vulkan = gpu.adapter.info["backend_type"] == "Vulkan" and not _is_held_to_metal()
    features = Features(
        float64=_FLOAT64 in gpu.features,
        atomics64=_ATOMICS64 in gpu.features,
        buffers=limits[_BUFFERS],
        subgroup_barriers=vendor != _MESA,
        component_stores=is_vulkan,
        division64=is_vulkan,
        rounds_quotients=is_vulkan and vendor == _MESA,
        runs_any_block=is_vulkan,
    )
    threads = min(
        limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"], 1024
    )
    return WgslTarget(lanes, features, threads, limits[_SHARED_BYTES])


def _count_lanes(gpu: Any) -> int:
    with trying_to("count a subgroup's lanes"):
        stage = {"module": gpu.create_shader_module(code=_COUNT_LANES)}
        pipeline = gpu.create_compute_pipeline(layout="auto", compute=stage)
        lanes = gpu.create_buffer(size=4, usage="STORAGE|COPY_SRC")
        entries = [{"binding": 0, "resource": {"buffer": lanes}}]
        group = gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        encoder = gpu.create_command_encoder()
        commands = encoder.begin_compute_pass()
        commands.set_pipeline(pipeline)
        commands.set_bind_group(0, group)
        commands.dispatch_workgroups(1)
        commands.end()
        gpu.queue.submit([encoder.finish()])
        return int.from_bytes(gpu.queue.read_buffer(lanes), "little")


def _is_held_to_metal() -> bool:
    text = os.environ.get("FORGEC_WEBGPU_LIMITS")
    if text and text != "metal":
        raise ValueError(f"FORGEC_WEBGPU_LIMITS must be metal or unset, not {text!r}")
    return bool(text)
