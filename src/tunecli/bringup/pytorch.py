"""PyTorch, for the checks that use it. Nothing imports it before one of them runs."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tunecli.bringup.check import Skipped, optional_library
from tunecli.ir.dtype import DType
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.driver import no_collection

_WARM_UP_CALLS = 3


def any_torch() -> Any:
    return optional_library("torch", "PyTorch")


def torch_for_cuda() -> Any:
    torch = any_torch()
    if not torch.cuda.is_available():
        raise Skipped(f"PyTorch {torch.__version__} is not built for this GPU and driver")
    return torch


def to_tensor(array: Array, device: str = "cuda") -> Any:
    torch = any_torch()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def to_numpy(tensor: Any) -> Array:
    torch, tensor = any_torch(), tensor.cpu()
    if tensor.dtype == torch.bfloat16:
        return cast(Array, tensor.view(torch.int16).numpy().view(DType.named("bfloat16").value))
    return cast(Array, tensor.numpy())


def captured(call: Callable[[], object], count: int = 1) -> Any:
    """A CUDA graph of `count` calls. Whatever a first call loads or chooses is done before."""
    torch = any_torch()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(_WARM_UP_CALLS):
            call()
    graph = torch.cuda.CUDAGraph()
    with no_collection(), torch.cuda.graph(graph):
        for _ in range(count):
            call()
    return graph
