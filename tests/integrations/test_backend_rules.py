"""Each rule's ONNX, run by onnx's own evaluator, against PyTorch. No kernel is compiled."""

import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from onnx.reference import ReferenceEvaluator  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from tunecli.integrations.pytorch.backend.entry import compile_graph  # noqa: E402
from tunecli.integrations.pytorch.backend.onnx_model import memory_order, onnx_model  # noqa: E402


class Evaluated:
    def __init__(self, subgraph, weights, options):
        self.subgraph = subgraph
        self.tensors = [x for x in subgraph.inputs if torch.is_tensor(x.meta["val"])]
        self.evaluator = ReferenceEvaluator(onnx_model(subgraph, self.tensors))

    def run(self, *values):
        given, outputs = dict(zip(self.subgraph.inputs, values)), self.subgraph.outputs
        arrays = [given[x].detach().numpy() for x in self.tensors]
        arrays += [torch.empty(given[x], dtype=torch.uint8).numpy() for x in self.subgraph.sizes]
        results = self.evaluator.run(None, dict(zip(self.evaluator.input_names, arrays)))
        assert not any(results[len(outputs) :])
        orders = (torch.tensor(memory_order(x)).argsort().tolist() for x in outputs)
        return [torch.tensor(x.copy()).permute(order) for x, order in zip(results, orders)]


@pytest.fixture(autouse=True)
def evaluated(monkeypatch):
    monkeypatch.setattr("tunecli.integrations.pytorch.backend.compiled.CompiledSubgraph", Evaluated)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("error", "torch.compile")
        yield


def assert_as_in_pytorch(function, *inputs):
    found = torch.compile(function, backend=compile_graph, fullgraph=True)(*inputs)
    torch.testing.assert_close(found, function(*inputs), equal_nan=True, rtol=1e-5, atol=1e-5)


def activations(x):
    curves = F.leaky_relu(x, 0.3), F.selu(x), F.celu(x, 0.5), F.silu(x), F.hardsigmoid(x)
    return *curves, F.gelu(x, approximate="tanh"), F.relu6(x * 9), x.exp2(), (x * 3).trunc()


def promotions(x):
    n = (x * 5).long()
    integers = n // 3, n % -3, n.fmod(3), torch.div(n, 3, rounding_mode="trunc"), n & 6
    return *integers, n / 2, n > 0.5, n + x, torch.rsub(x, 2, alpha=3), (n > 0) * (x < 1), x.sign()


def reductions(x):
    moments = x.var(1), *torch.var_mean(x, correction=0), x.norm(1, dim=0), x.mean((0, 1), True)
    return *moments, *x.max(0), x.argmin(), (x > 1).any(1), x.cumsum(0), x.log_softmax(0)


def movements(x):
    written = x.clone()
    written[1:3], written[:, -1] = 5, x[:, 0]
    moved = x.flip(1), x.repeat(2, 1, 2), F.pad(x, (1, 2, 0, 1), value=7), x.tril(), x.roll(2, 1)
    return *moved, written, torch.cat(x.split([1, 5], 1)[::-1], 1), x[1::2, -1] + torch.arange(2)


def assignments(x):
    y = x * 2
    y[:, 1::2], y[-3::2] = x[:3, :4].T, 7
    y[x.view(6, 4).T > 1], y[x[:, 0] > 1] = 1, 2
    return y.view(-1)


def divisions(x):
    divisors = x.new_tensor([0.1, -0.1, 0, 2, -3, torch.inf])
    x = x.round()
    return x // divisors, x % divisors, x.fmod(divisors), x.div(divisors, rounding_mode="trunc")


def gathers(x):
    rows = x[:, 0].argmax() + torch.arange(-3, 0)
    cube = x.view(2, 3, 4)
    places = x[:2].argmax(0, keepdim=True)
    picked = x[rows], cube[rows % 2, :, rows], cube[:, rows % 3, rows[:, None]]
    return *picked, x.gather(0, places), F.embedding(places, x), x.index_select(1, places[0])


def windows(x):
    image, weight = x.view(1, 2, 3, 4), x[:, :4].reshape(2, 2, 2, 2)
    pooled = F.max_pool2d(image, 2, ceil_mode=True), F.avg_pool2d(image, 3, 1, 1, False, False)
    products = F.conv2d(image, weight, x[0, :2], 2, 1), F.conv_transpose2d(image, weight, stride=2)
    sampled = F.grid_sample(image, x.view(1, 3, 4, 2), padding_mode="border", align_corners=True)
    adaptive = F.adaptive_avg_pool2d(image, (2, 7)), F.adaptive_max_pool2d(image, (1, 2))
    return *pooled, *products, sampled, F.adaptive_avg_pool2d(image, (1, 2)), *adaptive


def norms(x):
    image = x.view(1, 4, 6)
    batch = F.batch_norm(image, x[:, 0], x[:, 1].abs(), x[:, 2])
    return batch, F.layer_norm(x, [6], x[0]), F.group_norm(image, 2), F.instance_norm(image)


def attentions(x):
    q, attend = x.view(1, 2, 3, 4), F.scaled_dot_product_attention
    masked = attend(q, q * 2, q, x[:3, :1], scale=0.3)
    return attend(q, q, q + 1, is_causal=True), masked, torch.addmm(x[0], x.T, x, beta=2, alpha=3)


@pytest.mark.parametrize(
    "function",
    [
        activations,
        promotions,
        divisions,
        reductions,
        movements,
        assignments,
        gathers,
        windows,
        norms,
        attentions,
    ],
)
def test_operators_mean_what_they_do_in_pytorch(function):
    assert_as_in_pytorch(function, torch.randn(4, 6))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer_is_taken_apart(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, activation, 1e-3, True, norm_first).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.5)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    later = torch.ones(5, 5, dtype=torch.bool).triu(1) if norm_first else None
    assert_as_in_pytorch(layer, torch.randn(2, 5, 8), later, padding)


def test_channels_last_stays_so():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 5, 6).to(memory_format=torch.channels_last)
    assert torch.compile(module, backend=compile_graph)(x).stride() == module(x).stride()
    assert_as_in_pytorch(lambda x: F.adaptive_avg_pool2d(module(x), 1).flatten(1) + 1, x)


def test_lengths_are_computed_from_symbols():
    def function(x):
        n = x.shape[0]
        return x[: n // 2].flatten() * n + torch.arange(n // 2 * 3), x.T @ x / (n - 1)

    compiled = torch.compile(function, backend=compile_graph, dynamic=True)
    for x in torch.randn(8, 3), torch.randn(11, 3):
        torch.testing.assert_close(compiled(x), function(x))


def test_images_of_any_size_are_resampled_and_wrapped():
    def function(x):
        small = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
        return F.interpolate(small, x.shape[2:]), F.pad(x[0], (1, 2), "circular")

    compiled = torch.compile(function, backend=compile_graph, dynamic=True)
    for x in torch.randn(1, 1, 6, 9), torch.randn(1, 1, 11, 8):
        torch.testing.assert_close(compiled(x), function(x))


def test_views_and_writes_alias_as_in_pytorch():
    def function(x):
        y = x.mul_(2) + 1
        return y, y.T, x[1]

    x = torch.ones(2, 3)
    y, transposed, row = torch.compile(function, backend=compile_graph)(x)
    transposed[0, 1], row[0] = 8, 9
    assert y.tolist() == [[3, 3, 3], [8, 3, 3]]
    assert x.tolist() == [[2, 2, 2], [9, 2, 2]]
