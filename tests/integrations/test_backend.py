"""`torch.compile(module, backend="tunecli")`, down to kernels. The modules share their layers, so
most find those in the cache."""

import gc
import warnings
import weakref
from collections import Counter

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

from tunecli.integrations.pytorch.backend import compiled, translation, writes  # noqa: E402
from tunecli.integrations.pytorch.backend.snapshot import Snapshot  # noqa: E402

pytestmark = pytest.mark.usefixtures("reused_workers")


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "torch.compile")
        yield


@pytest.fixture
def counts(monkeypatch):
    """Of the models that are made, and of the runs of a subgraph in PyTorch."""
    found = Counter()
    for name in "_model", "_in_pytorch":
        method = getattr(compiled.CompiledSubgraph, name)

        def counted(*arguments, name=name, method=method):
            found[name] += 1
            return method(*arguments)

        monkeypatch.setattr(compiled.CompiledSubgraph, name, counted)
    return found


def layer():
    return nn.Sequential(nn.Linear(8, 6), nn.ReLU())


def assert_right(fast, module, x):
    """A first call goes through PyTorch too, so the second is the one that could be stale."""
    for _ in range(2):
        torch.testing.assert_close(fast(x), module(x))


def test_it_is_found_by_name_and_later_calls_leave_pytorch_out(counts):
    fast = torch.compile(module := layer(), backend="tunecli", fullgraph=True)
    inputs = torch.randn(3, 4, 8)
    results = [fast(x) for x in (inputs[0], inputs[1], inputs[2].clone())]
    torch.testing.assert_close(torch.stack(results), module(inputs))
    assert counts == {"_model": 1, "_in_pytorch": 1}


def test_weights_may_change_in_any_way():
    fast, x = torch.compile(module := layer(), backend="tunecli"), torch.randn(4, 8)
    linear = module[0]
    for change in (
        lambda: None,
        lambda: linear.weight.mul_(2),
        lambda: linear.weight.data[3, 5].add_(9),
        lambda: linear.bias.detach().numpy().fill(1),
        lambda: module.load_state_dict(layer().state_dict()),
        lambda: setattr(linear, "weight", nn.Parameter(torch.randn(6, 8))),
        lambda: setattr(linear.weight, "data", torch.randn(6, 8)),
    ):
        change()
        assert_right(fast, module, x)


def test_a_large_weight_in_foreign_memory_is_watched_by_its_version_and_by_samples():
    weight = torch.from_numpy(torch.zeros(1 << 17).numpy())
    snapshot = Snapshot(weights := [torch.ones(3), weight])
    assert not snapshot.changed(weights)
    weight.data.add_(1)
    assert snapshot.changed(weights) == {1}
    snapshot = Snapshot(weights)
    weight[12345] = 7
    assert snapshot.changed(weights) == {1}


@pytest.mark.parametrize("inference", [False, True])
def test_a_write_to_one_element_of_a_large_weight_is_seen_by_every_snapshot(inference):
    with torch.inference_mode(inference):
        weights = [torch.ones(3), weight := torch.zeros(1 << 17)]
        for write in weight.data.__setitem__, lambda n, x: weight.numpy().put(n, x):
            snapshots = Snapshot(weights), Snapshot(weights)
            weight.data_ptr()
            assert [each.changed(weights) for each in snapshots] == [set(), set()]
            write(12345, weight[12345].item() + 1)
            assert [each.changed(weights) for each in snapshots] == [{1}, {1}]


def test_pointers_that_are_taken_in_every_call_do_not_cost_a_checksum_each(monkeypatch):
    snapshot, sums, checksum = Snapshot(weights := [torch.zeros(1 << 17)]), [], writes._checksum
    monkeypatch.setattr(writes, "_checksum", lambda x: sums.append(x) or checksum(x))
    for _ in range(9):
        weights[0].data_ptr()
        assert not snapshot.changed(weights)
    assert len(sums) <= 4


def test_a_large_table_is_read_where_it_is():
    rows = torch.zeros(1 << 15, 4).numpy()
    table = nn.Embedding.from_pretrained(torch.from_numpy(rows), freeze=False)
    fast = torch.compile(table, backend="tunecli")
    for value in 1, 2:
        rows[1234] = value
        assert_right(fast, table, torch.tensor([1234, 0]))


def test_without_freezing_no_weight_is_kept(counts):
    options = {"freezing": False}
    fast = torch.compile(module := layer(), backend="tunecli", options=options)
    for x in torch.randn(3, 4, 8):
        module[0].weight.data.normal_()
        torch.testing.assert_close(fast(x), module(x))
    assert counts == {"_model": 1, "_in_pytorch": 1}


@pytest.mark.parametrize(
    "change",
    [
        lambda linear: linear.bias.add_(1),
        lambda linear: setattr(linear, "bias", nn.Parameter(linear.bias + 1)),
    ],
)
def test_weights_that_keep_changing_are_inputs_until_they_settle(counts, change):
    fast, x = torch.compile(module := layer(), backend="tunecli"), torch.randn(4, 8)
    for _ in range(9):
        assert_right(fast, module, x)
        change(module[0])
    assert (models := counts["_model"]) <= 5
    for _ in range(20):
        assert_right(fast, module, x)
    assert counts["_model"] == models + 1


def test_a_state_that_forward_replaces_is_not_packed_again_in_every_call(counts):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("state", torch.zeros(4, 8))

        def forward(self, x):
            self.state = self.state + x
            return self.state

    fast, inputs = torch.compile(Recurrent(), backend="tunecli"), torch.randn(9, 4, 8)
    torch.testing.assert_close(torch.stack([fast(x.clone()) for x in inputs]), inputs.cumsum(0))
    assert counts["_model"] == 4


def test_each_instance_has_its_own_weights_and_frees_them(monkeypatch):
    models, make = [], compiled.model_of_checked_kernels

    def watched(*arguments):
        models.append(weakref.ref(model := make(*arguments)))
        return model

    monkeypatch.setattr(compiled, "model_of_checked_kernels", watched)
    x, first, second = torch.randn(4, 8), layer(), layer()
    fast = torch.compile(lambda module, x: module(x), backend="tunecli")
    for module in first, second, first, second:
        torch.testing.assert_close(fast(module, x), module(x))
    del module, second
    gc.collect()
    assert [model() is not None for model in models] == [True, False]


def test_one_more_model_takes_every_new_length(counts):
    fast = torch.compile(module := layer(), backend="tunecli")
    for rows in 4, 5, 2, 37:
        assert_right(fast, module, torch.randn(rows, 8))
    assert counts == {"_model": 2, "_in_pytorch": 2}


def test_what_it_cannot_take_runs_in_pytorch_and_is_named(counts):
    module, x = layer(), torch.randn(4, 8)

    def function(x):
        return module(torch.lgamma(x).sort().values)

    with pytest.warns(UserWarning, match="these operators run in PyTorch: lgamma, sort$"):
        assert_right(torch.compile(function, backend="tunecli"), function, x)
    assert counts == {"_model": 1, "_in_pytorch": 1}


def test_a_number_may_give_a_length_unless_it_is_negative(counts):
    def function(x, n):
        return torch.arange(n + 5) + x

    fast, x = torch.compile(function, backend="tunecli", dynamic=True), torch.ones(())
    for n in 3, 9, 0:
        torch.testing.assert_close(fast(x, n), function(x, n))
    assert counts == {"_model": 1, "_in_pytorch": 1}
    with pytest.warns(UserWarning, match="is negative"):
        torch.testing.assert_close(fast(x, -2), function(x, -2))


def test_a_graph_break_is_named():
    def branching(x):
        return 1 if x.any() else 0

    with pytest.warns(UserWarning, match=r"cannot capture .*test_backend.py.*if x.any\(\)"):
        assert torch.compile(branching, backend="tunecli")(torch.ones(5)) == 1


def test_a_model_that_disagrees_with_pytorch_is_not_used(monkeypatch):
    monkeypatch.setitem(translation.RULES, "sin", lambda call: call.add("Cos", call["self"].name))
    with pytest.warns(UserWarning, match="run in PyTorch: beside PyTorch's result, sin"):
        assert_right(torch.compile(torch.sin, backend="tunecli"), torch.sin, torch.randn(5))


def test_a_rule_that_fails_leaves_its_operator_to_pytorch(monkeypatch):
    monkeypatch.setitem(translation.RULES, "sin", lambda call: call["absent"].name)
    with pytest.warns(UserWarning, match="sin for a fault of the compiler, AttributeError"):
        assert_right(torch.compile(torch.sin, backend="tunecli"), torch.sin, torch.randn(5))


def test_gradients_are_left_to_pytorch():
    module, x = layer(), torch.randn(4, 8)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients.*no_grad"):
        losses = torch.compile(module, backend="tunecli")(x).sum(), module(x).sum()
        found, wanted = (torch.autograd.grad(loss, module[0].weight) for loss in losses)
    torch.testing.assert_close(found, wanted)


def test_forward_mode_is_left_to_pytorch():
    fast, x = torch.compile(module := layer(), backend="tunecli"), torch.randn(4, 8)
    assert_right(fast, module, x)
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="forward-mode"):
        results = [call(forward_ad.make_dual(x, x)) for call in (fast, module)]
        torch.testing.assert_close(*(forward_ad.unpack_dual(y).tangent for y in results))


def test_a_result_can_be_written_to_with_gradients_on():
    fast, shift = torch.compile(torch.sin, backend="tunecli"), nn.Parameter(torch.ones(()))
    for x in torch.randn(4, 8), torch.randn(8, 4).T:
        y = fast(x)
        with torch.enable_grad():
            assert torch.autograd.grad(y.add_(shift).sum(), shift) == (32,)


def test_an_index_out_of_range_raises_pytorchs_error():
    fast = torch.compile(table := nn.Embedding(5, 4), backend="tunecli")
    assert_right(fast, table, torch.tensor([4, 0]))
    for index in 5, -1:
        with pytest.raises(IndexError, match="out of range"):
            fast(torch.tensor([1, index]))


def test_it_tunes_into_a_log_once(tmp_path):
    log, x, module = tmp_path / "records.json", torch.randn(4, 8), layer()
    contents = []
    for options in {"time": "1s"}, {"seconds": 100}:
        torch.compiler.reset()
        fast = torch.compile(module, backend="tunecli", options={"log": log, **options})
        assert_right(fast, module, x)
        contents.append(log.read_bytes())
    assert contents[0] == contents[1]
    assert b'"v": "v0.6"' in contents[0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"secnds": 1}}, "no option 'secnds'.*seconds"),
        ({"options": {"threads": 0}}, "0 is not a valid value for threads"),
        ({"mode": "max-autotune"}, "no modes"),
    ],
)
def test_wrong_options_are_refused(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="tunecli", **keywords)(torch.ones(2))
