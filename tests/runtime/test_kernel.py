import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from support import matmul
from tunecli import ArgumentError, Kernel
from tunecli.backends.choice import device_for
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Candidate, Layout

STEPS = [["SP", 2, 1, 40, [8], 1], ["RE", 2, [1, 0, 3, 2]], ["AN", 2, 0, 3], ["AN", 2, 3, 2]]
A = np.random.default_rng(0).integers(-4, 4, (24, 20)).astype("float32")
B = np.random.default_rng(1).integers(-4, 4, (20, 40)).astype("float32")


@pytest.fixture(scope="module")
def kernel():
    dag = dag_of(matmul(layout_free=True))
    executable = device_for("llvm -num-cores=2").executable(dag, Candidate(STEPS, Layout.PREPACKED))
    return Kernel("matmul", dag, executable)


def test_it_describes_its_parameters(kernel):
    described = [(p.name, p.shape, p.dtype, p.layout_free) for p in kernel.inputs + kernel.outputs]
    assert described == [
        ("A", (24, 20), "float32", False),
        ("B", (20, 40), "float32", True),
        ("C", (24, 40), "float32", False),
    ]


def test_it_takes_plain_arrays_and_writes_into_out(kernel):
    out = np.empty((24, 40), "float32")
    assert kernel(A, B, out=out) is out
    np.testing.assert_array_equal(out, A @ B)
    np.testing.assert_array_equal(kernel(B=B, A=A), A @ B)


def test_binding_takes_a_copy(kernel):
    weights = B.copy()
    bound = kernel.bind(B=weights)
    weights[:] = 0
    np.testing.assert_array_equal(bound(A), A @ B)
    assert [parameter.name for parameter in bound.inputs] == ["A"]


def test_any_alignment_and_order_works(kernel):
    odd = np.frombuffer(b"\0" + A.tobytes(), "float32", offset=1).reshape(A.shape)
    np.testing.assert_array_equal(kernel(odd, np.asfortranarray(B)), A @ B)


def test_threads_can_call_it_at_once(kernel):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: kernel(A, B * n), range(64)))
    np.testing.assert_array_equal(results, [A @ B * n for n in range(64)])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda k: k(A.T, B), r"A must be float32 of shape \(24, 20\)"),
        (lambda k: k(A, B.astype("float64")), "B must be float32"),
        (lambda k: k(A), "needs the input B"),
        (lambda k: k(A, B, out=np.empty((40, 24), "float32").T), "C must be a writable"),
        (lambda k: k(A, B, out=np.empty((24, 39), "float32")), "C must be float32"),
        (lambda k: k.bind(W=B), "no open input 'W'"),
    ],
)
def test_a_wrong_argument_is_named(kernel, call, reason):
    with pytest.raises(ArgumentError, match=reason):
        call(kernel)


def test_a_plain_call_takes_the_quick_way_and_allocates_nothing(kernel, monkeypatch):
    bound, out = kernel.bind(B=B), np.empty((24, 40), "float32")
    bound(A, out=out)
    monkeypatch.setattr(Kernel, "_call", None)
    counts = sys.getrefcount(A), sys.getrefcount(out)
    tracemalloc.start()
    for _ in range(100):
        bound(A, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000
    assert counts == (sys.getrefcount(A), sys.getrefcount(out))
    np.testing.assert_array_equal(out, A @ B)


def test_the_quick_way_declines_what_it_cannot_do(kernel):
    frozen = np.zeros((24, 40), "float32")
    frozen.flags.writeable = False
    with pytest.raises(ArgumentError, match="writable"):
        kernel(A, B, out=frozen)
    with pytest.raises(ArgumentError, match="A must be float32"):
        kernel(A.astype(">f4"), B, out=frozen.copy())
    out = np.empty((24, 40), "float32")
    inside = out.reshape(-1)[-A.size :].reshape(A.shape)
    inside[...] = A
    np.testing.assert_array_equal(kernel(inside, B, out=out), A @ B)


class Lent:
    """An array of some other library."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda other: Lent(np.from_dlpack(other)))


def test_anything_with_dlpack_is_taken_and_given_back(kernel):
    result = kernel(Lent(A), Lent(np.asfortranarray(B)))
    np.testing.assert_array_equal(result.array, A @ B)
    out = Lent(np.zeros((24, 40), "float32"))
    assert kernel(A, Lent(B), out=out) is out
    np.testing.assert_array_equal(out.array, A @ B)


def test_pytorchs_tensors(kernel):
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(A).requires_grad_(), torch.from_numpy(B.T.copy()).T
    out = torch.zeros(24, 40)
    assert torch.equal(kernel(a, b), a @ b) and kernel.bind(B=b)(a, out=out) is out
    assert torch.equal(out, a @ b)
    dag = dag_of(matmul(dtype="bfloat16"))
    halves = Kernel("matmul", dag, device_for("llvm").executable(dag, Candidate([])))
    assert torch.equal(halves(a.bfloat16(), b.bfloat16()), (a @ b).bfloat16())
