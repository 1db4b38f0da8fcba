"""Calls a compiled kernel as its users do: on numpy's, PyTorch's and CuPy's arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tunecli import ops
from tunecli.bringup.check import Finding, Settings, Skipped, optional_library, require
from tunecli.bringup.pytorch import captured, to_numpy, to_tensor, torch_for_cuda
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of, placeholder
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.api import call, driver
from tunecli.runtime.cuda.probe import gpu_at
from tunecli.runtime.kernel import Kernel

# Small whole numbers, whose products and sums are exact in any order.
_A = np.arange(24 * 20, dtype=np.float32).reshape(24, 20) % 7 - 3
_B = np.arange(20 * 40, dtype=np.float32).reshape(20, 40) % 11 - 5


def _kernel(settings: Settings) -> Kernel:
    """The column maxima of a product, which passes between two launches in scratch memory."""
    a, b = placeholder(_A.shape, name="A"), placeholder(_B.shape, name="B")
    dag, device, chooser = (
        dag_of([a, b, ops.max(ops.matmul(a, b), 0)]),
        settings.device(),
        Chooser(),
    )
    candidate = device.space(dag).derive(chooser).candidate(chooser.made)
    return Kernel("column_maxima", dag, device.executable(dag, candidate))


def _require_right(result: Array, call: str) -> None:
    require(np.array_equal(result, (_A @ _B).max(0)), f"{call} gave a wrong result")


def numpy_arrays(settings: Settings) -> Finding:
    kernel = _kernel(settings)
    _require_right(kernel(_A, _B), "a call")
    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(kernel.bind(B=_B), [_A] * 4):
            _require_right(result, "a call from another thread, with a bound input,")
    return Finding("right from four threads at once, and with a bound input")


def pytorch_tensors(settings: Settings) -> Finding:
    torch, kernel = torch_for_cuda(), _kernel(settings)
    a, b = to_tensor(_A), to_tensor(_B.T.copy()).T
    result = kernel(a, b)
    require(result.is_cuda and kernel(a, b, out=result) is result, "the result left the GPU")
    _require_right(to_numpy(result), "a call with a transposed tensor")
    result.zero_()
    kernel(a, b, out=result, stream=(stream := torch.cuda.Stream()))
    stream.synchronize()
    _require_right(to_numpy(result), "a call with stream=")
    return Finding(f"right with PyTorch {torch.__version__}, in place and with stream=")


def pytorch_graph(settings: Settings) -> Finding:
    """A capture fails if a call waits, and misses work that goes to another stream."""
    torch_for_cuda()
    kernel, a, b = _kernel(settings), to_tensor(_A), to_tensor(_B)
    result = kernel(a, b)
    graph = captured(lambda: kernel(a, b, out=result))
    result.zero_()
    graph.replay()
    _require_right(to_numpy(result), "the replay of a captured call")
    return Finding("a call goes to the current stream and does not wait, so it can be captured")


def second_gpu(settings: Settings) -> Finding:
    kernel, gpu = _kernel(settings), settings.device().gpu
    if call(driver().cuDeviceGetCount) < 2:
        raise Skipped("there is only one GPU")
    if gpu_at(1).capability < gpu.arch:
        raise Skipped(f"GPU 1 is sm_{gpu_at(1).capability}, and cannot run {gpu.name} code")
    torch_for_cuda()
    a, b = to_tensor(_A, "cuda:1"), to_tensor(_B, "cuda:1")
    result = kernel(a, b)
    require(result.device == a.device, "the result is not on the inputs' GPU")
    _require_right(to_numpy(result), "a call on GPU 1")
    return Finding("right on cuda:1 while cuda:0 is current")


def cupy_arrays(settings: Settings) -> Finding:
    cupy, kernel = optional_library("cupy", "CuPy"), _kernel(settings)
    with cupy.cuda.Stream(non_blocking=True):
        _require_right(kernel(cupy.asarray(_A), cupy.asarray(_B)).get(), "a call on its stream")
    return Finding(f"right with CuPy {cupy.__version__}, on its current stream")


CHECKS = (numpy_arrays, pytorch_tensors, pytorch_graph, second_gpu, cupy_arrays)
