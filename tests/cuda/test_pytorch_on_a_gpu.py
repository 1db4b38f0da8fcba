"""Kernels and the back end of `torch.compile` on CUDA tensors."""

import copy

import pytest

import tunecli
from tunecli import ops, te
from tunecli.runtime.cuda.probe import present_gpu

if not present_gpu():  # Before PyTorch is imported, which takes seconds.
    pytest.skip("there is no GPU", allow_module_level=True)
torch = pytest.importorskip("torch")
nn = torch.nn
# The back end warns of whatever it leaves to PyTorch, which would then be compared with itself.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:torch.compile. ")]


def layer(dtype="float32"):
    x = te.placeholder((te.var("n"), 48), dtype, name="X")
    w = te.placeholder((80, 48), dtype, name="W")
    return [x, w, ops.softmax(ops.dense(x, w))]


def in_pytorch(x, w):
    return (x @ w.T).softmax(-1)


def operands(rows=33, **options):
    return [torch.randn(n, 48, device="cuda", **options) for n in (rows, 80)]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(scope="module")
def kernel():
    return tunecli.compile(layer, sizes={"n": 32}, target="cuda")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_kernel_is_compiled_whole_with_its_gradients(kernel, backend):
    compiled = torch.compile(lambda x, w: kernel(x * 2, w) + 1, fullgraph=True, backend=backend)
    for rows in (33, 7, 500):
        x, w = operands(rows, requires_grad=True)
        results = compiled(x, w), in_pytorch(x * 2, w) + 1
        assert_close(*results)
        given = torch.randn(rows, 80, device="cuda")
        assert_close(*(torch.autograd.grad(y, (x, w), given) for y in results))


def test_a_kernel_runs_in_the_cuda_graphs_of_inductor(kernel):
    compiled = torch.compile(lambda x, w: kernel(x * 2, w) + 1, mode="reduce-overhead")
    for _ in range(4):
        x, w = operands()
        assert_close(compiled(x, w), in_pytorch(x * 2, w) + 1)


def test_a_kernel_is_exported(kernel):
    class Layer(nn.Module):
        def forward(self, x, w):
            return kernel(x, w)

    exported = torch.export.export(Layer(), (*operands(),)).module()
    assert_close(exported(*(given := operands())), in_pytorch(*given))


def test_both_passes_wait_for_earlier_work_on_a_side_stream(kernel):
    (source, w), given = operands(requires_grad=True), torch.randn(33, 80, device="cuda")
    expected = in_pytorch(source, w)
    (expected_gradient,) = torch.autograd.grad(expected, w, given)
    for _ in range(2):  # The first turn compiles, and so leaves the GPU time to catch up.
        x = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            result = kernel(x.copy_(source.detach()), w)
            assert_close(torch.autograd.grad(result, w, given)[0], expected_gradient)
            assert_close(result, expected)


def test_out_is_written_in_place_and_gets_a_new_version(kernel):
    given, out = operands(), torch.empty(33, 80, device="cuda")
    assert kernel(*given, out=out) is out and out._version == 1
    assert_close(out, in_pytorch(*given))


def test_gradients_agree_with_finite_differences():
    kernel = tunecli.compile(layer, args=("float64",), sizes={"n": 4}, target="cuda")
    given = operands(3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(kernel, given, fast_mode=True)


def cnn():
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(64, 10)), lambda n: (n, 3, 32, 32)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 384))
        self.feed_forward = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        return x + self.feed_forward(attended.transpose(1, 2).flatten(2))


def transformer():
    return Block(), lambda n: (2, 8 * n, 128)


def assert_like_the_module(compiled, module, shape):
    """PyTorch's own float32 convolutions use tf32, so the reference is in float64."""
    x = torch.randn(shape, device="cuda")
    expected = copy.deepcopy(module).double()(x.double())
    for _ in range(3):  # Launches, then the recording of a graph, and then its replay.
        assert_close(compiled(x), expected)


@pytest.mark.parametrize("network", [cnn, transformer])
@torch.no_grad()
def test_the_back_end_takes_other_lengths_and_streams(network):
    module, shape = network()
    compiled = torch.compile(module.cuda().eval(), backend="tunecli")
    for n in (2, 5, 9):
        assert_like_the_module(compiled, module, shape(n))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_like_the_module(compiled, module, shape(3))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.data], ids=["directly", "through data"])
@torch.no_grad()
def test_the_back_end_sees_weights_change(view):
    module, shape = cnn()
    compiled = torch.compile(module.cuda().eval(), backend="tunecli")
    assert_like_the_module(compiled, module, shape(2))
    view(module[4].weight).mul_(-2)
    assert_like_the_module(compiled, module, shape(2))


@torch.no_grad()
def test_the_back_end_takes_float16():
    module, shape = transformer()
    x = torch.randn(shape(4), device="cuda", dtype=torch.float16)
    compiled = torch.compile(module.cuda().half().eval(), backend="tunecli")
    for _ in range(2):
        torch.testing.assert_close(compiled(x), module(x), rtol=1e-2, atol=1e-2)


def test_the_back_end_keeps_each_result_on_its_device():
    def function(a, b):
        return a.relu() * 2, b.relu() + 1

    compiled = torch.compile(function, backend="tunecli")
    for _ in range(2):
        given = torch.randn(9), torch.randn(9, device="cuda")
        assert_close(compiled(*given), function(*given))
