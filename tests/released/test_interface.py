"""A program written against cf5c9b2 keeps working: this is one that uses all that it offered.

It imports only public names, and passes against that commit as well. Nothing is ever taken out.
"""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from tunecli import get_config, ops, te

DATA = Path(__file__).parent.parent / "data" / "released"
WORKLOADS, LOGS = DATA / "workloads.py", DATA / "cf5c9b2"
PRODUCT = f"{WORKLOADS}:product"
ONES = np.ones((8, 8), "float32")
# In cf5c9b2, a package of the same name hides this function from its second use on.
export = tunecli.export

pytestmark = [
    pytest.mark.usefixtures("reused_workers"),
    # The logs are for a CPU or a GPU that this machine may lack.
    pytest.mark.filterwarnings("ignore::tunecli.TunecliWarning"),
]


def assert_has(thing, names):
    """Reads each attribute, or each key of a JSON object."""
    has = thing.__contains__ if isinstance(thing, dict) else lambda name: hasattr(thing, name)
    assert [name for name in names.split() if not has(name)] == []


def released_signatures():
    lines = (LOGS / "signatures.txt").read_text().splitlines()
    return {line.partition("(")[0]: line[line.index("(") :] for line in lines}


def public(name):
    X = te.placeholder((4,))
    Y = te.compute((4,), lambda i: X[i])
    schedule = te.create_schedule(Y.op)
    roots = {"tunecli": tunecli, "ops": ops, "te": te, "cfg": get_config()}
    roots |= {"s": schedule, "stage": schedule[Y]}
    root, _, member = name.partition(".")
    return export if name == "tunecli.export" else getattr(roots[root], member)


def test_every_call_that_fitted_a_signature_still_does():
    """New parameters must have defaults, and come after the old ones or be keyword-only."""
    for name, text in released_signatures().items():
        old = inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters
        new = inspect.signature(public(name)).parameters
        for position, (key, was) in enumerate(old.items()):
            now = new.get(key) if was.kind is was.KEYWORD_ONLY else [*new.values()][position]
            assert now is not None, f"{name} has lost {key}"
            is_named = was.kind in (was.POSITIONAL_OR_KEYWORD, was.KEYWORD_ONLY)
            assert now.name == key or not is_named, f"{name} has renamed or moved {key}"
            assert now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD), f"{key} of {name}"
            assert was.default in (was.empty, now.default), f"the default {key} of {name}"
        added = [each for each in [*new.values()][len(old) :] if each.name not in old]
        assert all(each.default is not each.empty for each in added), name


def test_the_errors_and_their_bases():
    names = "Argument Check Cluster Device Record Schedule Target Workload"
    for name in names.split():
        assert issubclass(getattr(tunecli, f"{name}Error"), tunecli.TunecliError)
    assert issubclass(tunecli.DeviceError, tunecli.TargetError)
    assert issubclass(tunecli.ArgumentError, TypeError)
    assert issubclass(tunecli.ArgumentError, ValueError)
    assert issubclass(tunecli.TunecliWarning, UserWarning)


def test_every_operator():
    X, V, W = (te.placeholder(shape) for shape in [(4, 6), (6,), (5, 6)])
    batch, image = te.placeholder((2, 4, 6)), te.placeholder((1, 2, 6, 6))
    filters = te.placeholder((2, 2, 3, 3))
    unary = "abs erf exp gelu leaky_relu log log_softmax negative relu rsqrt sigmoid silu softmax"
    unary += " sqrt tanh"
    binary = "add divide maximum minimum multiply power subtract"
    reducing = "argmax argmin max mean min prod sum"
    by_shape = {
        (4, 6): [
            *(getattr(ops, name)(X) for name in unary.split()),
            *(getattr(ops, name)(X, V) for name in binary.split()),
            ops.broadcast_to(V, (4, 6)),
            ops.cast(X, "float16"),
            ops.clip(X, 0, 1),
            ops.layer_norm(X, V, V),
            ops.rms_norm(X, V),
            ops.squeeze(ops.expand_dims(X, 0)),
            ops.where(ops.cast(X, "bool"), X, V),
            -(1 + X * V - X / 2).astype("float64"),
        ],
        (4, 1): [getattr(ops, name)(X, axis=1, keepdims=True) for name in reducing.split()],
        (4, 5): [ops.dense(X, W), ops.matmul(X, W, transpose_b=True)],
        (6, 4): [ops.transpose(X), ops.reshape(X, (6, 4))],
        (9, 6): [ops.concatenate((X, W)), ops.pad(X, (2, 0), (3, 0)), ops.dilate(W, (2, 1))],
        (2, 4, 4): [ops.batch_matmul(batch, batch)],
        (2, 4, 6): [ops.attention(batch, batch, batch, causal=True)],
        (2, 3, 5): [ops.conv1d(batch, te.placeholder((3, 4, 2)))],
        (1, 2, 4, 4): [
            ops.conv(image, filters),
            ops.conv2d(image, filters, stride=2, padding=2, layout="NCHW"),
            ops.depthwise_conv2d(image, te.placeholder((2, 1, 3, 3))),
        ],
        (1, 2, 8, 8): [ops.conv_transpose(image, filters)],
        (1, 2, 3, 3): [ops.pool(image, 2), ops.max_pool(image, 2), ops.avg_pool(image, 2)],
        (1, 2, 1, 1): [ops.global_pool(image)],
        (1, 1, 1, 1, 1): [ops.conv3d(*[te.placeholder((1, 2, 3, 3, 3))] * 2)],
    }
    for shape, results in by_shape.items():
        assert [result.shape for result in results] == [shape] * len(results)


def every_function():
    X, N = te.placeholder((8,), name="X"), te.placeholder((8,), "int32", name="N")
    r = te.reduce_axis((0, 8), name="r")
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype), name="product")

    def floats(i):
        x = te.abs(X[i]) + 1
        names = ("ceil", "erf", "exp", "floor", "log", "round", "rsqrt", "sigmoid", "sqrt", "tanh")
        total = sum(getattr(te, name)(x) for name in names) + te.trunc(x) + te.power(x, x) + x**2
        return te.min(te.max(total, te.min_value("float32")), te.max_value("float32"))

    def integers(i):
        n = N[i]
        divided = te.floordiv(n, 3) + te.floormod(n, 3) + te.indexdiv(i, 2) + te.indexmod(i, 2)
        bits = (n // 2 % 5 & 6 | 1) ^ ~(n << 1 >> 2)
        return te.if_then_else(te.any(te.all(n > 0, n <= 4, n != 2), i == 7), divided, bits)

    def over_r(reducer):
        return te.compute((1,), lambda _: reducer(X[r], axis=r, where=r >= 1))

    assert isinstance(X, te.Tensor) and (X.name, X.shape, X.dtype, X.ndim) == (
        "X",
        (8,),
        "float32",
        1,
    )
    outputs = [te.compute((8,), floats), te.compute((8,), integers)]
    assert_has(outputs[0].op, "name axis reduce_axis input_tensors")
    return [X, N, *outputs, *map(over_r, (te.sum, te.max, te.min, product))]


@tunecli.template("by_hand", reference=lambda a: 2 * (a + 1).sum(axis=2), sizes=[(8,)])
def every_scheduling_call(n):
    A = te.placeholder((n, n, n), name="A")
    r = te.reduce_axis((0, n), name="r")
    B = te.compute(A.shape, lambda *at: A[at] + 1, name="B")
    C = te.compute((n, n), lambda i, j: te.sum(B[i, j, r], axis=r), name="C")
    D = te.compute((n, n), lambda i, j: 2 * C[i, j], name="D")

    cfg, s = get_config(), te.create_schedule(D.op, layout=0)
    cfg.add_flop(n**3)
    cfg.define_knob("rows", [2, 3])
    if cfg.is_fallback or cfg["rows"].val == 3:
        cfg.raise_error("three rows are ruled out")
    cfg.define_split("r", cfg.reduce_axis(r), "verbose", max_factor=2, no_tail=True)
    cfg.define_split("j", cfg.axis(n), num_outputs=2, filter=lambda split: split.size[1] == 4)

    written = s.cache_write(D, "local")
    s[written].compute_inline()
    s[B].compute_inline()
    s[B].compute_root()
    s[B].storage_align(s[B].op.axis[1], 4, 1)
    read = s.cache_read(A, "local", [B])
    s[read].compute_at(s[B], s[B].op.axis[0])
    s[read].pragma(s[read].op.axis[0], "tunecli.pack")
    partial = s.rfactor(C, cfg["r"].apply(s, C, s[C].op.reduce_axis[0])[0], 0)
    s[partial].unroll(s[partial].split(s[partial].op.axis[0], nparts=2)[0])
    i, j, *inner = s[D].tile(*s[D].op.axis, cfg["rows"].val, cfg["j"].size[1])
    s[D].reorder(j, i)
    outer = s[D].fuse(j, i)
    s[D].parallel(outer)
    s[D].pragma(outer, "auto_unroll_max_step", 16)
    s[B].vectorize(s[B].split(s[B].op.axis[2], factor=4)[1])
    cfg.define_reorder("order", inner, "candidate", candidate=[inner])
    cfg.define_annotate("marks", inner, "try_unroll_vec")
    cfg["marks"].apply(s, D, cfg["order"].apply(s, D, inner))
    assert (cfg["order"].perm, len(cfg["marks"].anns), len(s[D].leaf_iter_vars)) == ([0, 1], 2, 3)
    return s, [A, D]


def bound_to_threads():
    X = te.placeholder((64,), name="X")
    Y = te.compute((64,), lambda i: X[i] + 1, name="Y")
    s = te.create_schedule([Y.op])
    shared = s.cache_read(X, "shared", [Y])
    block, thread = s[Y].split(Y.op.axis[0], 32)
    s[Y].bind(block, te.thread_axis("blockIdx.x"))
    s[Y].bind(thread, te.thread_axis("threadIdx.x"))
    s[shared].compute_at(s[Y], block)
    s[shared].bind(s[shared].op.axis[0], te.thread_axis("threadIdx.x"))
    s[shared].double_buffer()
    return s, [X, Y]


@pytest.mark.parametrize(
    ("function", "target"),
    [(every_function, "llvm"), (every_scheduling_call, "llvm"), (bound_to_threads, "cuda")],
)
def test_the_language(function, target):
    verdicts = tunecli.verify(function, target=target)
    assert verdicts and [each.reason for each in verdicts] == [None] * len(verdicts)


def test_a_workload_is_still_its_function():
    marked = tunecli.workload(name="other", sizes={(8,): 2})(every_scheduling_call.function)
    assert (marked.name, marked.sizes, marked.reference) == ("other", {(8,): 2}, None)
    assert tunecli.workload(every_function)()[0].name == "X"


def assert_is_task(task):
    assert_has(task, "key target digest machine definition call name kind title")
    assert task.call[0] == task.name and task.kind == "llvm"
    assert_has(task.machine, "model features threads")


def assert_is_record(record):
    assert_has(record, "number seconds timed_at hardware host inputs version link retiming")
    assert_has(record.candidate, "steps layout choices variant identity")
    assert_has(record.result, "costs elapsed timestamp message estimate phase pace seconds")
    assert_has(record.result, "steady_seconds")
    assert record.result.error == 0 and record.result.error.label == "none"
    assert all(isinstance(step, list) for step in record.candidate.steps)
    assert_is_task(record.task)


def test_the_python_functions(tmp_path):
    log, inputs = tmp_path / "log.json", {"A": ONES}
    kernel = tunecli.tune(
        workload=PRODUCT,
        args={"m": 8, "k": 8, "n": 8},
        target=["llvm"],
        target_host="llvm",
        device="cpu",
        seconds=100,
        trials=2,
        early_stopping=5,
        log=log,
        seed=1,
        threads=1,
        reference=np.matmul,
        inputs=inputs,
        build_timeout=60,
        run_timeout=60,
        require_device=True,
        flush_l2=False,
        cluster=None,
    )
    assert isinstance(kernel, tunecli.Kernel) and kernel.name == "product"
    described = [(x.name, x.shape, x.dtype, x.layout_free) for x in kernel.inputs + kernel.outputs]
    assert described == [(name, (8, 8), "float32", False) for name in "ABC"]
    chosen = {"record": 2, "workload": PRODUCT, "args": (8, 8, 8), "target": "llvm"}
    out, loaded = np.zeros_like(ONES), tunecli.load(log=log, **chosen)
    assert kernel(ONES, ONES, out=out) is out
    for result in (out, kernel(B=ONES, A=ONES), kernel.bind(B=ONES)(ONES), loaded(ONES, ONES)):
        np.testing.assert_array_equal(result, 8 * ONES)

    chosen_here = {**chosen, "all": False, "inputs": inputs, "require_device": True}
    (verdict,) = tunecli.verify(source=log, reference=np.matmul, **chosen_here)
    assert (verdict.record, verdict.reason) == (2, None)
    assert_has(verdict.accuracy, "error tolerance blocks is_sampled share")
    assert_is_task(verdict.task)

    options = {"top": 1, "estimate": False, "append": True, "flush_l2": False}
    (replayed,) = tunecli.replay(log=log, **options, **chosen_here)
    assert (replayed.reason, replayed.estimated, replayed.accuracy) == (None, False, None)
    assert replayed.seconds == min(replayed.result.costs) > 0
    assert_is_record(replayed.record)

    (exported,) = export(log=log, output=tmp_path / "out", **chosen)
    assert (exported.name, exported.target.split()[0]) == ("product", "llvm")
    assert [path.name for path in exported.files[:2]] == ["product.h", "product.o"]
    assert_is_record(exported.record)


def test_the_record_of_a_template():
    (best,) = tunecli.replay(LOGS / "template.json", estimate=True)
    assert best.estimated and best.record.retiming.seconds == min(best.record.retiming.costs)
    assert_has(best.record.retiming, "timestamp")
    assert_has(best.record.candidate.variant, "digest knobs definition fault setting")


def test_the_commands_that_run_kernels(tmp_path):
    np.save(tmp_path / "a.npy", ONES)
    (tmp_path / "formula.py").write_text("def product(a, b):\n    return a @ b\n")
    common = "--args", "8,8,n=8", "--target", "llvm", "--input", "A=a.npy", "--require-device"
    reference = "--reference", "formula.py:product"
    tuned = cli_json(
        *("tune", PRODUCT, *common, *reference, "--weight", 2, "--evenly", "--target-host", "llvm"),
        *("--time", "100s", "--trials", 2, "--early-stopping", 5, "--log", "log", "--seed", 1),
        *("--threads", 1, "--build-timeout", "1m", "--run-timeout", "1m", "--flush-l2"),
        *("-v", "--verbose"),
        cwd=tmp_path,
    )
    assert_has(tuned, "seconds phases host weighted_seconds")
    (task,) = tuned["tasks"]
    assert_has(task, "workload target errors best_seconds best_record knobs library operations")
    assert_has(task, "untuned_seconds untuned_measured error tolerance sampled")
    assert [task[x] for x in ("trials", "weight", "measured", "stopped")] == [2, 2, True, "trials"]

    common += "--workload", PRODUCT, "--record", 1
    verified = cli_json("verify", "log", *common, *reference, cwd=tmp_path)
    assert verified == {"checked": 1, "failed": [], "sampled": []}
    (replayed,) = cli_json("replay", "log", *common, "--append", "--flush-l2", cwd=tmp_path)[
        "records"
    ]
    assert (replayed["record"], replayed["measured"], replayed["reason"]) == (1, True, None)
    assert replayed["seconds"] > 0 and replayed["recorded_seconds"] > 0


def test_replay_chooses_records():
    for choice, count in [(["--top", 2], 2), (["--all"], 5)]:
        assert (
            len(cli_json("replay", LOGS / "cuda.json", "--estimate", *choice)["records"]) == count
        )


def test_inspect(tmp_path):
    shutil.copy(LOGS / "template.json", tmp_path / "records.json")
    summary = cli_json("inspect", "records.json", "-", "--best", cwd=tmp_path, input="A title\n")
    (task,), (skipped,), (shown,) = summary["tasks"], summary["skipped"], summary["shown"]
    assert (summary["records"], task["records"], task["errors"]) == (6, 6, {"wrong_answer": 2})
    assert_has(task, "workload target best_seconds best_record median_seconds estimated_seconds")
    assert_has(task["failures"][0], "kind message first_record count")
    assert_has(skipped, "file line reason")
    assert_has(shown, "record listing knobs")
    assert_has(shown["steps"][0], "step sentence")
    labels = {"workload key", "knobs", "target", "host", "machine", "layout option", "real inputs"}
    labels |= {"format", "cores", "error number", "time", "timed again", "speed", "timestamp"}
    assert labels <= set(shown["fields"])

    copying = "--output", "copy.json", "--portable", "--html", "page.html"
    written = cli_json("inspect", "--record", 1, *copying, cwd=tmp_path)
    assert (written["written"], written["html"]) == (1, "page.html")
    chosen = "inspect", LOGS / "cuda.json", "--workload", PRODUCT, "--args", "128,64,128"
    for form in ("loops", "python", "ir", "llvm", "asm"):
        assert cli_json(*chosen, "--show", form)["shown"][0]["listing"]
    assert cli_json(*chosen, "--show", "steps")["shown"][0]["steps"]
    assert "sm_90" in cli(*chosen, "--show", "asm", "--target", "cuda -arch=sm_90").stdout


def test_export_for_c(tmp_path):
    chosen = "--record", 1, "--workload", f"{WORKLOADS}:linear_relu", "--args", "12,32,24"
    options = "--target", "llvm", "--output", tmp_path
    (kernel,) = cli_json("export", LOGS / "cpu.json", *chosen, *options)["kernels"]
    assert_has(kernel, "record workload name target files")
    assert "int linear_relu(" in (tmp_path / "linear_relu.h").read_text()


def test_export_of_a_packed_weight(tmp_path):
    cli_json("export", LOGS / "cpu.json", "--record", 2, "--output", tmp_path)
    header, code = ((tmp_path / f"linear_relu.{suffix}").read_bytes() for suffix in "ho")
    assert b"linear_relu_pack_W_BYTES" in header
    for suffix in (b"pack_W", b"packed", b"with", b"workspace_bytes"):
        assert (
            b"linear_relu_" + suffix + b"(" in header and b"linear_relu_" + suffix + b"\0" in code
        )


def test_export_for_cuda(tmp_path):
    cli_json("export", LOGS / "cuda.json", "--output", tmp_path)
    description = json.loads((tmp_path / "product.json").read_text())
    assert_has(description["buffers"][0], "name shape dtype bytes")
    (kernel,) = description["kernels"]
    assert_has(kernel, "grid block shared_bytes buffers")
    assert f".entry {kernel['entry']}(" in (tmp_path / "product.ptx").read_text()


def test_a_cluster_can_be_named(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as empty:
        refused = cli_json(
            "tune", PRODUCT, "--cluster", empty.scheduler_address, cwd=tmp_path, status=2
        )
    assert "dask worker" in refused["error"]


def test_help_and_version():
    for flag in ("-h", "--help"):
        assert {"tune", "inspect", "replay", "verify", "export"} <= set(cli(flag).stdout.split())
    assert cli("--version").stdout.startswith("tunecli, version ")
