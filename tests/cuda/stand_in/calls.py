"""Calls of kernels on the stand-in driver. `test_driver.py` runs these tests in a process that
has it, and the stand-ins for PyTorch and CuPy."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import cupy
import numpy as np
import pytest
import stand_in_state as state
import torch
from lender import OnGpu, Stream, current_stream
from stand_in_state import State, context_stack

from hand_made_plans import assert_close, model_of, size, with_views
from tunecli import ArgumentError, DeviceError, ops, te
from tunecli.backends.choice import device_for
from tunecli.bringup import schedules
from tunecli.bringup.check import Settings, Status
from tunecli.bringup.plan import all_checks, selected
from tunecli.dag.tensor import dag_of
from tunecli.measure.cuda.assembler import why_no_cubin, with_cubin
from tunecli.measure.cuda.runner import GpuRunner
from tunecli.records.record import Candidate
from tunecli.reference.case import make_case
from tunecli.runtime.cuda.driver import Driver
from tunecli.runtime.cuda.executable import GpuExecutable
from tunecli.runtime.kernel import Kernel
from tunecli.runtime.sizes import Size, SizedKernel

A, B = np.arange(24, dtype="f").reshape(4, 6), np.arange(48, dtype="f").reshape(6, 8) % 5
C = 2 * (A @ B)
SCHEDULE = Candidate([["AN", stage, 1, 6] for stage in (2, 3)])


@cache
def program(second="B"):
    """Two kernels, with scratch memory between them."""
    a, b = te.placeholder(A.shape, name="A"), te.placeholder(B.shape, name=second)
    product = ops.matmul(a, b)
    dag = dag_of([a, b, te.compute(C.shape, lambda i, j: 2 * product[i, j], name="C")])
    return dag, device_for("cuda").executable(dag, SCHEDULE).binary


def new_kernel(second="B", binary=None):
    dag, own = program(second)
    return Kernel("f", dag, GpuExecutable(binary or own, Driver(), 2), source=new_kernel)


@pytest.fixture
def kernel():
    return new_kernel()


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    gc.collect()
    torch.cuda.synchronize()
    before = set(State.devices)
    yield
    gc.collect()
    torch.cuda.synchronize()
    assert not context_stack() and set(State.devices) <= before | State.of_graphs


def test_numpy_arrays_from_any_thread(kernel):
    assert (kernel(A, B) == C).all()
    assert (ThreadPoolExecutor().submit(kernel.bind(B=B), A).result() == C).all()
    assert (pickle.loads(pickle.dumps(kernel.bind(B=torch.Tensor(B))))(A) == C).all()


def test_a_model_replays_a_graph_on_the_stream_of_its_arrays():
    writer, outputs, expected = with_views(size("n", 90))
    model, x = model_of(writer.plan(outputs), "cuda"), A.reshape(8, 3)
    for sign in (1, -1, 1):
        assert_close(ThreadPoolExecutor().submit(model, sign * x).result(), expected(sign * x))
    with Stream():
        assert_close(tuple(y.get() for y in model(torch.Tensor(2 * x))), expected(2 * x))
    assert_close(model(x[:3]), expected(x[:3]))
    assert_close([*model.executable.trace({"x": x})][-1][1][0], expected(x)[1])
    with pytest.raises(ArgumentError, match="an array is on GPU 1, and the model on GPU 0"):
        model(torch.Tensor(x, device=1))


def test_a_model_runs_though_its_graph_is_spoilt(monkeypatch):
    writer, outputs, expected = with_views(8)
    model, x, launch = model_of(writer.plan(outputs), "cuda"), A.reshape(8, 3), Driver.launch

    def launch_and_spoil(driver, *arguments):
        launch(driver, *arguments)
        if driver.is_capturing():
            driver.wait_for_all_streams()

    for method in (launch_and_spoil, launch_and_spoil, launch):
        monkeypatch.setattr(Driver, "launch", method)
        assert_close(model(x), expected(x))


def test_the_callers_context_is_left_as_it_was(kernel):
    with Driver(1).current():
        kernel.bind(B=B)(A)
        with pytest.raises(ArgumentError, match="A must be float32 of shape"):
            kernel(OnGpu(B), OnGpu(B))
        gc.collect()
        assert context_stack() == [1]


@pytest.mark.parametrize("array", [torch.Tensor, cupy.ndarray])
@pytest.mark.parametrize("device", [0, 1])
def test_a_call_is_queued_on_the_current_stream_of_its_arrays_device(kernel, array, device):
    with Stream(device) as stream:
        clock = State.clock
        # The transposed array is copied, and the library frees all three as soon as it may.
        c = kernel(array(A.T, device=device, transposed=True), array(B, device=device))
        assert State.clock == clock and stream.state.queue
        assert type(c) is array and c.number == device and (c.get() == C).all()


def test_aligned_arrays_are_used_in_place_and_others_copied(kernel):
    for offset, allocations in ((0, 1), (4, 4)):
        a, b, c = (torch.Tensor(x, offset) for x in (A, B, 0 * C))
        before = len(State.devices)
        assert kernel(a, b, out=c) is c
        assert len(State.devices) - before == allocations and (c.get() == C).all()
        del a, b, c
        torch.cuda.synchronize()


def test_calls_on_two_streams_share_no_scratch_memory(kernel):
    first, second = Stream(), Stream()
    with first:
        c = kernel(torch.Tensor(A), torch.Tensor(B))
    with second:
        d = kernel(torch.Tensor(-A), torch.Tensor(B))
    clock = State.clock
    first.state.drain(until=lambda: State.clock > clock)  # Between its two kernels.
    with second:
        assert (d.get() == -C).all()
    with first:
        assert (c.get() == C).all()


@pytest.mark.parametrize("array", [OnGpu, torch.Tensor])
def test_a_given_stream_waits_for_the_arrays_which_outlive_the_call(array):
    kernel, stream = new_kernel(), Stream()
    for given in (stream, stream.handle):
        c = kernel(array(A), array(B), stream=given)
        assert stream.state.queue
        current_stream(0).synchronize()  # Here the library would reuse what nobody holds.
    stream.synchronize()
    assert (c.get() == C).all()
    held = len(State.devices)
    kernel(array(A), array(B), out=c, stream=stream)
    torch.cuda.synchronize()
    assert len(State.devices) == held - 3


def test_a_call_waits_if_the_stream_is_unknown_or_an_array_is_on_the_host(kernel):
    with Stream():
        assert (kernel(OnGpu(A, offset=4), OnGpu(B)).get() == C).all()
        assert (kernel(OnGpu(A), torch.Tensor(B), out=torch.Tensor(0 * C)).get() == C).all()
        b = B.copy()
        c = kernel(torch.Tensor(A), b)
        b.fill(0)
        assert (c.get() == C).all()


def test_a_kernel_that_is_dropped_lets_its_calls_end():
    with Stream():
        c = new_kernel().bind(B=B)(torch.Tensor(A))
        gc.collect()
        assert (c.get() == C).all()
    c = new_kernel()(OnGpu(A), OnGpu(B), stream=(stream := Stream()))
    gc.collect()
    assert not stream.state.queue and (c.get() == C).all()


def test_arrays_on_two_devices_are_named(kernel):
    a, b = torch.Tensor(A, device=1), torch.Tensor(B, device=1)
    with pytest.raises(ArgumentError, match="A is on GPU 1, B is on GPU 0, C is on GPU 1"):
        kernel(a, torch.Tensor(B))
    with pytest.raises(ArgumentError, match="A is on GPU 1, B is bound on GPU 0"):
        kernel.bind(B=B)(a)
    assert (kernel.bind(B=b)(a).get() == C).all() and (kernel.bind(B=b)(A) == C).all()


def test_a_device_that_cannot_run_the_kernel_is_named(kernel):
    with pytest.raises(DeviceError, match=r"for sm_86, which GPU 2 \(Stand-in GPU, sm_75\) cannot"):
        kernel(torch.Tensor(A, device=2), B)
    with pytest.raises(
        DeviceError, match="needs 102,400 bytes of shared memory a block, and GPU 0"
    ):
        new_kernel(binary=with_dynamic_memory(100 << 10))(A, B)


def with_dynamic_memory(size):
    binary = program()[1]
    asking = (replace(x, shared_bytes=size, dynamic_shared_bytes=size) for x in binary.launches)
    return replace(binary, launches=tuple(asking))


def test_more_than_48_kb_is_opted_in_to_and_asked_for(monkeypatch):
    asked, run = [], state.Function.run
    monkeypatch.setattr(state.Function, "run", lambda *x: asked.append(x[3]) or run(*x))
    assert (new_kernel(binary=with_dynamic_memory(99 << 10))(A, B) == C).all()
    assert asked == [99 << 10] * 2


def test_a_cubin_goes_only_to_the_device_and_the_driver_that_take_it(kernel):
    for device, image in ((0, "cubin"), (1, "ptx")):
        kernel(torch.Tensor(A, device=device), B)
        assert State.images[-1] == image
    gpu, binary = device_for("cuda").gpu, replace(program()[1], cubins={})
    assert list(with_cubin(binary, replace(gpu, arch=80)).cubins) == [86]
    for other, reason in (
        (replace(gpu, driver_version=11080), "the driver is for CUDA 11, and nvJitLink for CUDA"),
        (replace(gpu, capability=990), "does not assemble for sm_990"),
    ):
        assert reason in why_no_cubin(other) and not with_cubin(binary, other).cubins


def test_a_stream_is_checked_and_an_input_may_have_its_name(kernel):
    with pytest.raises(ArgumentError, match="stream= takes a CUDA stream, or its handle"):
        kernel(OnGpu(A), B, stream="mine")
    with pytest.raises(ArgumentError, match="this call has none"):
        kernel(A, B, stream=0)
    assert (new_kernel("stream")(A, stream=B) == C).all()
    sized, stream = SizedKernel("f", [Size("f", program()[0], new_kernel)]), Stream()
    sized(OnGpu(A), OnGpu(B), stream=stream)
    assert stream.state.queue


@pytest.mark.parametrize("flushed_bytes", [0, 4096])
def test_loading_is_in_no_time_of_a_kernel(flushed_bytes):
    dag, binary = program()
    runner = GpuRunner(make_case(dag), flushed_bytes)
    first = runner.load_checked(binary, "f", ())
    assert first == pytest.approx(runner.time(binary, "f", (), 0)) and 2e-6 < first < 3e-6


@pytest.mark.parametrize(
    "check", selected(all_checks(), ["driver", "calls", "schedules/transpose"]), ids=str
)
def test_a_check_of_the_bring_up(check, tmp_path):
    finding = check.function(Settings(tmp_path, small=True))
    assert finding.status is Status.PASSED, finding.summary


@pytest.mark.parametrize(
    ("error", "instruction", "fault", "differing"),
    [
        (0, "", "", 0),
        (1, "", "both are within the tolerance, but 1 elements differ in their bits", 1),
        (1, "ex2.approx.f32", "", 1),
        (1 << 22, "ex2.approx.f32", "the device: 1 of 32 elements of C differ", 0),
    ],
)
def test_a_device_that_departs_from_the_emulator(error, instruction, fault, differing, monkeypatch):
    """The device adds `error` to the bits of one element. The PTX names `instruction`."""
    run, build = state.Function.run, schedules.with_cubin

    def run_wrongly(function, grid, block, shared, arguments, in_graph):
        run(function, grid, block, shared, arguments, in_graph)
        if function.kernel.entry.name == last.entry:
            State.memory.view(arguments[last.buffers.index(2)], 4).view("i")[0] += error

    def with_instruction(binary, gpu):
        return build(replace(binary, code=(f"// {instruction}\n{binary.ptx}".encode(),)), gpu)

    dag, last = program()[0], program()[1].launches[-1]
    monkeypatch.setattr(state.Function, "run", run_wrongly)
    monkeypatch.setattr(schedules, "with_cubin", with_instruction)
    found = schedules.Comparer(device_for("cuda"), dag).compare(SCHEDULE)
    assert found.fault.partition(" from numpy")[0] == fault and found.differing == differing
