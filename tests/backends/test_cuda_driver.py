"""The CUDA device, through cuda-bindings, against a stand-in for the driver."""

import pytest
from cuda_stand_in import run

FULL = pytest.mark.full


def test_a_stream_waits_for_the_last_writer(tmp_path):
    script = """
        x, stream = fc.zeros(4), fc.Stream()
        calls()
        put[1, 1, stream](x, 1)
        record, wait, launch = calls("cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernel")
        assert (record.stream, wait.stream, launch.stream) == (LEGACY, stream.handle, stream.handle)
        assert record.object == wait.object
    """
    run(tmp_path, script)


def test_a_cuda_12_driver_runs_everything(tmp_path):
    script = """
        x = fc.to_device(np.arange(4.0))
        assert x.device.name == "cuda:0" and x.numpy().tolist() == [0, 1, 2, 3]
        start = fc.Event().record()
        with fc.Graph() as graph:
            put[1, 1](x, 1)
        graph.replay()
        assert start.elapsed_time(fc.Event().record()) == 1.5
        assert len(calls("cuLaunchKernel", "cuGraphLaunch")) == 2

        stream = driver_call(cu.cuStreamCreate, 1)
        driver_call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode(0))
        capture, captured = x.device.context.capture_in(stream)
        assert (capture, int(captured)) == (2, int(driver_call(cu.cuStreamEndCapture, stream)))
    """
    run(tmp_path, script, version=12000)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"gpus": "61 70"}, "Stand-in 61 is sm_61.*Stand-in 70 is sm_70, and forgec needs sm_75"),
        pytest.param(
            {"version": 11080}, "it is for CUDA 11.8, and forgec needs one for CUDA 12.0", marks=FULL
        ),
        pytest.param({"version": 12040, "gpus": "120"}, "sm_120 needs one for CUDA 12.8", marks=FULL),
        pytest.param({"init_status": 803}, "cannot start the NVIDIA driver.*803", marks=FULL),
        pytest.param({"prohibited": 0}, "compute mode", marks=FULL),
    ],
)
def test_gpus_that_cannot_be_used_are_an_error_and_numpy_arrays_are_none(tmp_path, settings, reason):
    script = f"""
        for call in (fc.default_device, lambda: fc.zeros(3)):
            with raises(fc.DeviceError, "{reason}.*FORGEC_DEVICE=cpu"):
                call()
        with raises(fc.DeviceError, "{reason}"):
            fc.zeros(3, device="cuda")
        assert fc.devices()[0].name == "cpu"
        x = np.zeros(2)
        put[1, 1](x, 5)
        fc.synchronize()
        assert x.tolist() == [5, 0]
        assert ".entry" in put.compile(x, 1, target="sm_90").ptx
        import os
        os.environ["FORGEC_DEVICE"] = "cpu"
        assert fc.zeros(3).device.name == "cpu"
    """
    run(tmp_path, script, **settings)


@FULL
def test_the_library_needs_no_default_device_for_numpy_arrays(tmp_path):
    script = """
        x = np.array([3, 1, 2])
        assert fc.stdlib.sum(x) == 6 and fc.stdlib.scan(x).tolist() == [3, 4, 6]
        assert fc.stdlib.sort(x).tolist() == [1, 2, 3]
        a = fc.asarray(x)
        assert (a + [1, 1, 1])[a > 1].numpy().tolist() == [4, 3] and a[[1, 0]].numpy().tolist() == [1, 3]
        assert a.copy().device is a.device
        assert fc.stdlib.fuse(lambda v: v * 2 + 1)(a).numpy().tolist() == [7, 3, 5]
    """
    run(tmp_path, script, gpus="61")


@FULL
def test_a_gpu_without_cuda_bindings_is_an_error(tmp_path):
    script = """
        import sys
        sys.modules["cuda.bindings"] = None
        with raises(fc.DeviceError, "cuda-bindings package is not usable.*FORGEC_DEVICE=cpu"):
            fc.default_device()
    """
    run(tmp_path, script)


@pytest.mark.parametrize(
    "settings",
    [
        {"gpus": ""},
        pytest.param({"gpus": "", "version": 11080}, marks=FULL),
        pytest.param({"init_status": 34}, marks=FULL),
        pytest.param({"init_status": 803, "env": {"CUDA_VISIBLE_DEVICES": ""}}, marks=FULL),
    ],
)
def test_hidden_gpus_are_no_error(tmp_path, settings):
    script = """
        assert fc.default_device().name == "cpu"
        with raises(fc.DeviceError, "sees no GPU|no NVIDIA driver"):
            fc.zeros(3, device="cuda:7")
    """
    run(tmp_path, script, **settings)


def test_a_good_card_keeps_its_ordinal_beside_a_bad_one(tmp_path):
    script = """
        from forgec.cli import main

        assert [device.name for device in fc.peer_devices()] == ["cuda:1", "cuda:2"]
        x = fc.zeros(3)
        assert x.device.name == "cuda:1" and x.__dlpack_device__() == (2, 1)
        assert fc.zeros(3, device="cuda").device is x.device is fc.use_device(1)
        assert fc.zeros(3, device="cuda:2").device.index == 2
        with raises(fc.DeviceError, "'cuda:0' is not available: Stand-in 61 is sm_61"):
            fc.zeros(3, device="cuda:0")
        with raises(fc.DeviceError, "only cuda:1, cuda:2"):
            fc.use_device(0)
        assert main(["devices"]) == 0
    """
    assert "cuda:0    not available: Stand-in 61" in run(tmp_path, script, gpus="61 90 90")


def test_unlisted_chips_have_their_own_limits_and_ptx_that_the_driver_reads(tmp_path):
    script = """
        import pickle

        for device, name, processor in zip(fc.peer_devices(), ("sm_88", "sm_130"), ("sm_87", "sm_90")):
            target, x = device.target, fc.zeros(3, device=device)
            assert target.name == name and pickle.loads(pickle.dumps(target)) is target
            assert target.limits.shared_bytes == device.limits.shared_bytes == 99 * 1024
            assert f".target {processor}" in put.compile(x, 1, target=name).ptx
            put[1, 1](x, 1)
        assert len(calls("cuLaunchKernel")) == 2
    """
    run(tmp_path, script, gpus="88 130", shared_kib=99, version=12040)


def test_a_device_without_memory_pools_frees_in_stream_order(tmp_path):
    script = """
        assert fc.zeros(3).numpy().tolist() == [0, 0, 0]
        device, size = fc.default_device(), 3 * 2**25
        put[1, 1](fc.zeros(4), 1)  # The mailbox for its checks stays.
        device.trim()
        used, free = device.used_bytes(), device.memory().free
        calls()
        with held():
            x = fc.empty(size, np.uint8)
            pointer = x.pointer
            assert device.used_bytes() == used + size
            del x
            y = fc.empty(size, np.uint8)
            assert not calls("cuMemFree")
            # This one fits only once the first is freed.
            z = fc.empty(size, np.uint8)
            assert pointer in [call.object for call in calls("cuMemFree")]
        with raises(fc.DeviceError, "out of memory"):
            fc.empty(size, np.uint8)
        del y
        with fc.Graph() as graph:
            put[1, 1](fc.zeros(4), 1)
        del z, graph
        gc.collect()
        device.trim()
        assert device.used_bytes() == used and device.memory().free == free
    """
    run(tmp_path, script, pools=0)


def test_per_thread_default_streams_stay_in_order(tmp_path):
    script = """
        import threading

        x = fc.zeros(4)

        def work(stream):
            # Enough launches to use the launcher.
            for _ in range(40):
                put[1, 1, stream](x, 1)
            fc.zeros(2**20).numpy()
            fc.Event().record(stream)

        for stream in (None, 0, 2, None, 2):
            thread = threading.Thread(target=work, args=[stream])
            thread.start()
            thread.join()
        log = calls()
        assert sum(call.name == "cuLaunchKernel" for call in log) == 200
        created = {call.stream for call in log if call.name == "cuStreamCreate"}
        assert {call.stream for call in log} - created == {0, LEGACY}

        # The legacy stream cannot be captured, so a capture has to stay in the thread's own.
        driver_call(cu.cuStreamBeginCapture, 2, cu.CUstreamCaptureMode(0))
        put[1, 1, 2](x, 1)
        driver_call(cu.cuStreamEndCapture, 2)
        begin, launch = calls("cuStreamBeginCapture", "cuLaunchKernel")
        assert begin.stream == launch.stream != LEGACY
    """
    run(tmp_path, script, env={"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"})


def test_pageable_memory_may_change_right_after_a_copy(tmp_path):
    script = """
        for length in (4, 2**16):
            source = np.ones(length)
            with held():
                calls()
                x = fc.to_device(source)
                assert length > 4 or not calls("cuStreamSynchronize")
                source[:] = 2
                y = fc.empty(length)
                y.copy_from(source)
                source[:] = 3
            assert (x.numpy() == 1).all() and (y.numpy() == 2).all()
    """
    run(tmp_path, script)


def test_peers_are_given_access_once_and_only_if_they_can_have_it(tmp_path):
    script = """
        x = fc.zeros(4)
        assert not calls("cuMemPoolSetAccess")
        x.device.allow_peers()
        x.device.allow_peers()
        assert [call.object for call in calls("cuMemPoolSetAccess")] == [1, 4]
    """
    run(tmp_path, script, gpus="90 90 80 90 90", refused_peer=3)


# The stand-in aborts if a module is unloaded while it is queued or in a graph, or during a capture.
DROPPED_KERNELS = """
        def launch_and_drop(stream=None):
            @fc.kernel
            def once(x):
                x[0] = 1

            once[1, 1, stream](x)
            del once
            gc.collect()

        x = fc.zeros(4)
        gc.freeze()
"""


def test_a_dropped_kernel_is_unloaded_after_its_last_graph(tmp_path):
    script = """
        launch_and_drop()
        with fc.Graph() as graph:
            launch_and_drop()
        stream = driver_call(cu.cuStreamCreate, 1)
        driver_call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode(0))
        launch_and_drop(int(stream))
        foreign = driver_call(cu.cuStreamEndCapture, stream)
        plain, in_graph, in_foreign = (call.object for call in calls("cuModuleLoadDataEx"))

        def unloaded():
            gc.collect()
            fc.synchronize()
            return [call.object for call in calls("cuModuleUnload")]

        assert unloaded() == [plain]
        with held():
            graph.replay(fc.Stream())
            del graph
            assert unloaded() == [in_graph]
        driver_call(cu.cuGraphDestroy, foreign)
        assert unloaded() == [in_foreign]
    """
    run(tmp_path, DROPPED_KERNELS + script)


@FULL
def test_dropped_kernels_are_unloaded_without_a_wait_for_the_device(tmp_path):
    script = """
        stream, bare = fc.Stream(), driver_call(cu.cuStreamCreate, 1)
        launch_and_drop(int(bare))
        x = fc.zeros(4)
        driver_call(cu.cuStreamDestroy, bare)
        with held():
            for _ in range(32):
                launch_and_drop(stream)
            calls()
            fc.current_stream().synchronize()
            log = calls("cuEventRecord", "cuModuleUnload")
            assert stream.handle in [call.stream for call in log] and all(call.stream for call in log)
        fc.current_stream().synchronize()
        assert [call.name for call in calls("cuModuleUnload", "cuCtxSynchronize")] == ["cuModuleUnload"] * 32
        fc.synchronize()
        assert len(calls("cuModuleUnload")) == 1
    """
    run(tmp_path, DROPPED_KERNELS + script)


@pytest.mark.parametrize(("version", "wait"), [(13000, "cuCtxRecordEvent"), (12040, "cuCtxSynchronize")])
def test_exported_memory_is_reused_only_behind_every_stream(tmp_path, version, wait):
    script = f"""
        x, theirs = fc.zeros(4), driver_call(cu.cuStreamCreate, 1)
        capsule, pointer = x.__dlpack__(stream=int(theirs)), x.pointer
        del x, capsule
        with fc.Graph():
            fc.empty(4)
        assert pointer not in [call.object for call in calls("cuMemFreeAsync")]
        kept = fc.empty(4)
        made = calls("{wait}", "cuMemFreeAsync")
        assert made[0].name == "{wait}" and made[1].object == pointer, made
    """
    run(tmp_path, script, version=version)


def test_an_export_lets_peers_in(tmp_path):
    script = """
        x = fc.zeros(4)
        assert not calls("cuMemPoolSetAccess")
        x.__dlpack__()
        assert calls("cuMemPoolSetAccess")
    """
    run(tmp_path, script, gpus="90 90")


@FULL
def test_a_tensor_on_the_host_outlives_its_queued_transfer(tmp_path):
    pytest.importorskip("torch")
    script = """
        import torch, weakref
        x = fc.zeros(4)
        for upwards in (True, False):
            tensor = torch.from_numpy(fc.pinned(4))
            alive = weakref.ref(tensor)
            with held():
                fc.transfer(*((tensor, x) if upwards else (x, tensor)))
                del tensor
                gc.collect()
                assert alive() is not None
            fc.synchronize()
            assert alive() is None
    """
    run(tmp_path, script)


def test_a_finaliser_may_use_the_gpu_while_loans_are_swept(tmp_path):
    script = """
        import faulthandler
        from forgec.backends.cuda.queue import CudaMarker
        faulthandler.dump_traceback_later(60, exit=True)
        x, host, is_reached = fc.zeros(4), fc.pinned(4), CudaMarker.is_reached

        def interrupted(marker):  # as by the collector
            CudaMarker.is_reached = is_reached
            fc.transfer(x, host)
            return is_reached(marker)

        CudaMarker.is_reached = interrupted
        fc.transfer(np.ones(4), x)
        fc.synchronize()
        assert host.tolist() == [1] * 4
    """
    run(tmp_path, script)


def test_work_on_a_jax_array_ends_with_the_call(tmp_path):
    script = """
        import sys, types

        class Array:
            def __init__(self):
                self.memory, self.capsules = fc.zeros(4), []
            def is_deleted(self):
                return False
            def __dlpack_device__(self):
                return self.memory.__dlpack_device__()
            def __dlpack__(self, **options):
                self.capsules.append(self.memory.__dlpack__(**options))
                return self.capsules[-1]

        sys.modules["jax"] = types.SimpleNamespace(Array=Array)

        @fc.kernel
        def take(x, out):
            out[0] = x[0]

        x, out, stream = Array(), fc.zeros(4), fc.Stream()
        gc.disable()
        for call in (take[1, 1], take[1, 1, stream], lambda x, out: fc.stdlib.map(abs, x, out=out)):
            for _ in range(12):
                with held():
                    call(x, out)
                    made = calls("cuLaunchKernel", "cuStreamSynchronize")
                    (launch,) = (each for each in made if each.name == "cuLaunchKernel")
                    assert made[made.index(launch) + 1][:2] == ("cuStreamSynchronize", launch.stream)
                    while x.capsules:
                        capsule = x.capsules.pop()
                        assert sys.getrefcount(capsule) == 2
        with fc.Graph():
            calls()
            take[1, 1](x, out)
            assert not calls("cuStreamSynchronize")
    """
    run(tmp_path, script)


def test_a_large_block_waits_for_a_request_of_its_size(tmp_path):
    script = """
        def new(size):
            return fc.empty(size, np.uint8)

        device, size = fc.default_device(), 2**20
        put[1, 1](fc.zeros(4), 1)
        used, pointer = device.used_bytes(), new(size).pointer
        calls()
        assert new(size).pointer == pointer and device.used_bytes() == used
        assert not calls("cuMemAllocFromPoolAsync", "cuMemFreeAsync")

        # Another size frees it first, so keeping it never makes the pool grow.
        other = new(2 * size)
        free, _ = calls("cuMemAllocFromPoolAsync", "cuMemFreeAsync")
        assert (free.name, free.object) == ("cuMemFreeAsync", pointer)

        # A block is not kept if another stream has used it, or if it is a large share of the card.
        put[1, 1, fc.Stream()](other, 1)
        del other
        new(device.memory_bytes // 8)
        assert len(calls("cuMemFreeAsync")) == 2

        pointer = new(size).pointer
        device.trim()
        assert pointer in [call.object for call in calls("cuMemFreeAsync")]
    """
    run(tmp_path, script)


def test_both_paths_pass_tensor_maps_and_launch_cooperatively(tmp_path):
    script = """
        general, launch = [], fc.Kernel._launch
        fc.Kernel._launch = lambda self, *args: general.append(self) or launch(self, *args)

        @fc.kernel
        def store(n, x):
            tile = fc.shared_array((8, 64), x.dtype, 1024)
            fc.tma_store(fc.tensor_map(x, (8, 64), 128), (n, 0), tile)

        @fc.kernel
        def meet(x):
            fc.grid_barrier()

        x = fc.zeros((20, 80), np.float16)
        with watching(store.compile(0, x), "tensor_map", 9) as words:
            for rows in range(10, 20):
                store[1, 1](0, x[1:rows, :72])
                assert list(words) == [1, 3, x.pointer + 160, 72, 0, 64, rows - 1, 160, 8]
        assert 0 < general.count(store) < 5

        calls()
        with watching(meet.compile(x), "grid_barrier", 1) as counter:
            seen = {meet[8, 32](x) or counter[0] for _ in range(10)}
            assert 0 < general.count(meet) < 5 and len(calls("cuLaunchCooperativeKernel")) == 10
            meet[8, 32, fc.Stream()](x)
            assert len(seen) == 1 and counter[0] not in seen
        with raises(ValueError, "all 9 blocks to run at once, and cuda:0 runs 8"):
            meet[9, 32](x)

        @fc.kernel
        def follow(x):
            fc.await_earlier_launches()
            x[0, 0] = 1

        calls()
        for _ in range(10):
            follow[3, 32](x)
        assert len(calls("cuLaunchKernelEx")) == 10 - general.count(follow) > 5
    """
    run(tmp_path, script, version=12000)
