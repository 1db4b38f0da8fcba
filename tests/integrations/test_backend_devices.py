"""The back end's handling of graphs with CUDA tensors. Those are fake, so it needs no GPU."""

import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from tunecli.integrations.pytorch.backend.compiled import uses_tf32  # noqa: E402
from tunecli.integrations.pytorch.backend.partition import Partition  # noqa: E402


def subgraphs(function, *devices, dtype=torch.float32):
    with FakeTensorMode():
        tensors = [torch.empty(2, 2, 2, dtype=dtype, device=device) for device in devices]
    found = []

    def compiled(subgraph):
        found.append(subgraph)
        return lambda *values: subgraph.module(*values)

    Partition(make_fx(function, tracing_mode="fake")(*tensors), compiled)
    return found


def test_a_subgraph_is_on_one_device():
    found = subgraphs(lambda a, b: (a.relu() * 2, b.relu() + 1), "cpu", "cuda")
    devices = [{call.result.device.type for call in each.calls} for each in found]
    assert devices == [{"cpu"}, {"cuda"}]


@pytest.mark.parametrize(
    ("operator", "device", "dtype", "expected"),
    [
        (torch.conv1d, "cuda", torch.float32, True),
        (torch.conv1d, "cuda", torch.float64, False),
        (torch.conv1d, "cpu", torch.float32, False),
        (torch.bmm, "cuda", torch.float32, False),
    ],
)
def test_by_default_only_float32_convolutions_on_a_gpu_use_tf32(operator, device, dtype, expected):
    (subgraph,) = subgraphs(lambda a, b: operator(a, b), device, device, dtype=dtype)
    assert uses_tf32(subgraph) == expected
