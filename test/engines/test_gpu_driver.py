"""`TensorRtRunner` on the real CUDA driver. A PTX kernel replaces the TensorRT engine."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
from support.fake_tensorrt import SCALE_TENSORS, create_fake_builder, run_scale_engine

from ros_refexp.core.common.errors import ModelError
from ros_refexp.engines.backends import cuda_driver
from ros_refexp.engines.backends.tensorrt_backend import TensorRtRunner

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not cuda_driver.has_gpu(), reason="needs an NVIDIA GPU"),
]

SCALE_PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 gain, .param .u64 y) {
    .reg .u32 %index;
    .reg .u16 %byte;
    .reg .u64 %offset, %x, %gain, %y;
    .reg .f32 %value, %factor;
    ld.param.u64 %x, [x];
    ld.param.u64 %gain, [gain];
    ld.param.u64 %y, [y];
    mov.u32 %index, %tid.x;
    cvt.u64.u32 %offset, %index;
    add.u64 %x, %x, %offset;
    mad.lo.u64 %y, %offset, 4, %y;
    ld.global.u8 %byte, [%x];
    ld.global.f32 %factor, [%gain];
    cvt.rn.f32.u16 %value, %byte;
    mul.f32 %value, %value, %factor;
    st.global.f32 [%y], %value;
    ret;
}
"""


@pytest.fixture(scope="module")
def gpu():
    return cuda_driver.CudaDevice()


@pytest.fixture(scope="module")
def load_runner(gpu):
    def enqueue(addresses, stream):
        arguments = tuple(addresses[name] for name in SCALE_TENSORS), (ctypes.c_uint64,) * 3
        gpu.call_driver("cuLaunchKernel", kernel, 1, 1, 1, 3, 1, 1, 0, stream, arguments, 0)
        return True

    with ExitStack() as resources:
        with gpu.activate_context():
            module = gpu.create_resource(resources, "cuModuleLoadData", "cuModuleUnload", SCALE_PTX)
            kernel = gpu.call_driver("cuModuleGetFunction", module, b"scale")
        yield lambda: closing(TensorRtRunner(gpu, create_fake_builder(enqueue), b"plan"))


def test_run_from_several_threads_returns_each_callers_result(load_runner):
    with load_runner() as first, load_runner() as second, ThreadPoolExecutor(8) as pool:
        results = [
            pool.map(partial(run_scale_engine, runner), range(500)) for runner in (first, second)
        ]
        for outputs in results:
            np.testing.assert_array_equal(np.vstack(list(outputs)), np.outer(range(500), [1, 2, 3]))


def test_load_while_another_runner_is_running_captures_only_its_own_stream(load_runner):
    with load_runner() as running, ThreadPoolExecutor(1) as pool:
        outputs = pool.map(partial(run_scale_engine, running), range(2000))
        for gain in range(20):
            with load_runner() as runner:
                np.testing.assert_array_equal(
                    run_scale_engine(runner, gain), [[gain, 2 * gain, 3 * gain]]
                )
        np.testing.assert_array_equal(np.vstack(list(outputs)), np.outer(range(2000), [1, 2, 3]))


def test_run_with_non_finite_output_raises_and_recovers(load_runner):
    with load_runner() as runner:
        with pytest.raises(ModelError, match="overflowed"):
            run_scale_engine(runner, np.inf)
        np.testing.assert_array_equal(run_scale_engine(runner, 2), [[2, 4, 6]])


def test_close_frees_device_memory(gpu, load_runner):
    def get_free_bytes_after_runs(run_count):
        for _ in range(run_count):
            with load_runner() as runner:
                run_scale_engine(runner, 1)
        with gpu.activate_context():
            return gpu.call_driver("cuMemGetInfo")

    assert get_free_bytes_after_runs(5) - get_free_bytes_after_runs(300) < 4 << 20
