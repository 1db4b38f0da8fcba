"""Kernels and compiled models as PyTorch operators."""

import copy
import gc
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from onnx_texts import perceptron

import tunecli
from tunecli import ArgumentError, GradientError, TunecliError, TunecliWarning, ops, te
from tunecli.backends.choice import device_for
from tunecli.frontend.workload import Workload
from tunecli.records.record import Candidate, Layout, Record, Result
from tunecli.records.writer import LogWriter

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("reused_workers")


def integers(*shape):
    """Sums of their products are exact."""
    return torch.from_numpy(np.random.default_rng(shape).integers(-4, 5, shape).astype("float32"))


X, W = integers(4, 6), integers(6, 16)


def multiply_add(addend=1, rows=4, dtype="float32"):
    A, B = (te.placeholder((rows, 6), dtype, name=name) for name in "AB")
    return [A, B, te.compute((rows, 6), lambda i, j: A[i, j] * B[i, j] + addend, name="C")]


def dense():
    n, r = te.var("n"), te.reduce_axis((0, 6), name="r")
    X, W = te.placeholder((n, 6), name="X"), te.placeholder((6, 16), name="W")
    packed = {"layout_free_placeholders": [W]}
    Y = te.compute((n, 16), lambda i, j: te.sum(X[i, r] * W[r, j], axis=r), name="Y", attrs=packed)
    return [X, W, Y]


def several():
    A, scale = te.placeholder((6,), name="A"), te.placeholder((), name="scale")
    signs = te.compute((6,), lambda j: (A[j] > 0).astype("int32"), name="signs")
    rows = te.compute((te.var("n"), 6), lambda i, j: A[j] * scale[()], name="rows")
    return [A, scale, signs, rows]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Gives a kernel with no schedule, which takes no search and no worker."""
    folder, device = tmp_path_factory.mktemp("logs"), device_for("llvm")

    def loaded(function, *all_args):
        writer = LogWriter(folder / f"{len(list(folder.iterdir()))}.json")
        for args in all_args or [()]:
            task = Workload(function).define(args).task(str(device.target), device.machine)
            writer.append(Record(task, Candidate([], Layout.PLAIN), Result([1e-6], timestamp=1.0)))
        return tunecli.load(writer.path)

    return loaded


@pytest.fixture(scope="module")
def kernel(load):
    return load(multiply_add)


@pytest.fixture(scope="module")
def product():
    return tunecli.compile(dense, sizes={"n": [64]})


@pytest.fixture(scope="module")
def two_outputs():
    return tunecli.compile(several, sizes={"n": [3]})


@pytest.fixture(scope="module")
def model():
    return tunecli.compile(perceptron(), sizes={"rows": [4]})


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **options})


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return compiled if request.param == "compiled" else lambda function: function


def leaf(tensor=X):
    return tensor.clone().requires_grad_()


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


def test_a_call_has_values_and_gradients(kernel, mode):
    a, b = leaf(), leaf(integers(6, 4).T)
    result = mode(lambda a, b: kernel(a, B=b) + 1)(a, b)
    result.backward(X)
    assert torch.equal(result, a * b + 2)
    assert torch.equal(a.grad, X * b) and torch.equal(b.grad, X * a)


def test_a_graph_tells_kernels_of_one_name_apart(load):
    from tunecli.integrations.pytorch.keys import key_of

    first, second = (load(multiply_add, (addend,)) for addend in (1, 2))
    bound = first.bind(B=X), first.bind(B=2 * X), second.bind(B=X)
    layer = Layer(None)
    function = compiled(layer)
    for layer.function, expected in zip(bound, (X * X + 2, 2 * X * X + 2, X * X + 3)):
        assert torch.equal(function(X), expected)
    # Serial numbers repeat in other processes, which share PyTorch's caches.
    assert len({key_of(x).rpartition(":")[0] for x in (first, second, *bound)}) == 5


def test_one_graph_serves_every_size_of_a_packed_kernel(product):
    graphs, bound = [], product.bind(W=W)
    function = compiled(Layer(bound), dynamic=True, backend=lambda x, _: graphs.append(x) or x)
    for x in (integers(3, 6), integers(70, 6)):
        assert torch.equal(function(x), x @ W + 1)
    assert len(graphs) == 1
    bound(x := leaf()).sum().backward()
    assert torch.equal(x.grad, W.sum(1).expand(4, 6))


def test_a_kernel_of_several_arguments_is_chosen_by_shape_and_type(load, mode):
    sized = load(multiply_add, (1, 4, "float32"), (2, 3, "bfloat16"))
    half = X[:3].bfloat16()
    first, second = mode(lambda a, b: (sized(a, a), sized(b, b)))(X, half)
    assert torch.equal(first, X * X + 1) and second.dtype == torch.bfloat16
    assert torch.equal(second, half * half + 2)


def test_several_outputs_a_number_and_a_size_by_keyword(two_outputs, mode):
    signs, rows = mode(lambda a: two_outputs(a, 2.0, n=5))(a := leaf(X[0]))
    rows.sum().backward()
    assert torch.equal(signs, (a > 0).int()) and torch.equal(rows, 2 * a.expand(5, 6))
    assert torch.equal(a.grad, torch.full((6,), 10.0))


def test_a_model_is_an_operator_without_a_backward_pass(model, mode):
    result = mode(lambda x: model(x=x))(x := leaf(integers(5, 16)))
    np.testing.assert_array_equal(result.detach(), model(x.detach().numpy()))
    with pytest.raises(GradientError, match="whole model"):
        result.sum().backward()


def test_out_bumps_the_version(kernel, mode):
    out = torch.zeros(4, 6)
    saved = leaf() * out
    assert mode(lambda out: kernel(X, X, out=out))(out) is out and torch.equal(out, X * X + 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_out_passes_gradients_on(kernel, mode):
    a, out = leaf(), torch.zeros(4, 6)
    mode(lambda a, out: kernel(a, a, out=out))(a, out)
    out.sum().backward()
    assert torch.equal(out, X * X + 1) and torch.equal(a.grad, 2 * X)


def test_a_gradient_that_cannot_be_given_is_an_error(kernel, two_outputs):
    with pytest.warns(TunecliWarning, match="B requires grad"):
        bound = kernel.bind(B=leaf())
    with pytest.raises(GradientError, match="B requires grad"):
        bound(leaf()).sum().backward()
    with pytest.raises(ArgumentError, match="one tensor for each output"):
        two_outputs(leaf(X[0]), 2.0, out=(np.zeros(6, "int32"), torch.zeros(3, 6)))
    overwritten = leaf() * 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        kernel(overwritten, X, out=overwritten).sum().backward()
    with pytest.raises(GradientError, match="forward-mode"):
        torch.func.jvp(kernel, (X, X), (X, X))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(GradientError, match="forward-mode"):
        kernel(X, torch.autograd.forward_ad.make_dual(X, X))


def test_a_definition_without_a_derivative_fails_only_in_the_backward_pass(load, mode):
    def scaled_rows():
        table, factors = (te.placeholder((4, 6), name=name) for name in ("table", "factors"))
        rows = te.compute((4,), lambda i: (3 - i).astype("int32"), name="rows")
        return [table, factors, ops.scatter(table, rows, factors, mode="mul")]

    kernel = load(scaled_rows)
    result = mode(lambda a: kernel(a, X))(leaf())
    assert torch.equal(result, X * X.flip(0))
    with pytest.raises(GradientError, match="has no gradient"):
        result.sum().backward()


def test_a_gradient_has_a_gradient(kernel):
    a = leaf()
    (first,) = torch.autograd.grad(kernel(a, a), a, X, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), a)
    assert torch.equal(second, 2 * X)


def test_the_transforms_of_torch_func(kernel):
    def total(a):
        return kernel(a, X, out=torch.zeros_like(a)).sum()

    for batch in (integers(4, 3, 6), integers(4, 0, 6)):
        assert torch.equal(torch.vmap(kernel, (1, None))(batch, X), batch.movedim(1, 0) * X + 1)
    assert torch.equal(torch.vmap(torch.func.grad(total))(integers(2, 4, 6)), X.expand(2, 4, 6))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_where_gradients_are_off(kernel, context):
    a = leaf()
    with context():
        results = kernel(a, a), kernel(a, a, out=torch.zeros(4, 6))
    assert all(torch.equal(x, X * X + 1) and not x.requires_grad for x in results)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (X.double(), r"B must be float32 of shape \(4, 6\), not float64"),
        (X[:2], r"B must be .* not float32 of shape \(2, 6\)"),
        (X.to("meta"), "B is on the meta device, and A is not"),
        (X.to_sparse(), "B does not lend its memory"),
        (None, "B .*float32"),
    ],
)
def test_a_wrong_input_is_named(kernel, wrong, message):
    for a in (X, leaf()):
        with pytest.raises(ArgumentError, match=message):
            kernel(a, wrong)


def test_meta_tensors_get_shapes_and_the_same_checks(product):
    x, w = X.to("meta"), W.to("meta")
    assert product(x, w).shape == (4, 16) and product(x, w).is_meta
    with pytest.raises(ArgumentError, match="W must be float32"):
        product(x, w.double())
    with pytest.raises(ArgumentError, match="W must have the shape"):
        product(x, w.T)


def test_pytorch_finds_the_operators_well_formed(kernel):
    from tunecli.integrations.pytorch.keys import key_of

    key, operators = key_of(kernel), torch.ops.tunecli
    tests = "test_schema", "test_autograd_registration", "test_faketensor"
    for operator, arguments in (
        (operators.call, (key, [leaf(), X], [])),
        (operators.call_into, (key, [X, X], [torch.zeros(4, 6)], [])),
        (operators.call_backward, (key, [X, X, X], [0], [])),
    ):
        results = torch.library.opcheck(operator.default, arguments, test_utils=tests)
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_keeps_its_kernel_and_takes_other_sizes(product, strict):
    rows, weights = {0: torch.export.Dim("rows")}, W + strict
    layer = Layer(product.bind(W=weights))
    program = torch.export.export(layer, (X,), dynamic_shapes=[rows], strict=strict)
    torch.export.save(program, saved := io.BytesIO())
    del layer, program
    gc.collect()
    x = integers(9, 6)
    assert torch.equal(torch.export.load(saved).module()(x), x @ weights + 1)


def test_a_key_from_another_process_finds_an_equal_kernel_only(kernel):
    """An export and PyTorch's caches hold only the key. The other process has no PyTorch."""
    text = "import pickle, sys; print(pickle.load(sys.stdin.buffer).digest())"
    pickled = pickle.dumps(kernel.bind(B=5 * X))
    digest = subprocess.check_output([sys.executable, "-c", text], input=pickled).decode().strip()
    other = kernel.bind(B=6 * X)
    key = f"{kernel.name}:{digest}:{other.serial}"
    gc.collect()
    with pytest.raises(TunecliError, match="not loaded with the same definition and weights"):
        torch.ops.tunecli.call(key, [X], [])
    equal = kernel.bind(B=5 * X)
    assert torch.equal(torch.ops.tunecli.call(key, [X], [])[0], equal(X))


def test_a_module_is_copied_and_pickled_with_its_kernel(product):
    layer = Layer(product.bind(W=W))
    for duplicate in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(duplicate(X), X @ W + 1)
