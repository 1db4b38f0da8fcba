import random
from functools import partial

import numpy as np
import pytest

import tunecli
from random_programs import random_dag
from support import CORPUS, CPU, ROOT, corpus_records, matmul, mismatch, module, needs_shared
from tunecli import get_config, te
from tunecli.choices import Chooser, every_outcome
from tunecli.dag.serial import dag_to_json
from tunecli.frontend.hand_written import format_workload
from tunecli.frontend.knobs import Config
from tunecli.frontend.loader import load_workloads
from tunecli.frontend.template import Template
from tunecli.frontend.workload import Workload
from tunecli.records.knobs import Knob
from tunecli.records.reader import LogReader
from tunecli.records.record import Layout
from tunecli.records.steps import replay, steps_of
from tunecli.reference.case import make_case
from tunecli.search.cpu.space import CpuSpace


def instance_of(function):
    return Workload(function).define().template.default


def test_each_call_records_an_ordinary_step():
    def scheduled():
        A, B, C = matmul()
        s = te.create_schedule(C.op)
        held = s.cache_write(C, "local")
        panel = s.cache_read(B, "local", [held])
        i, j, _, lanes = s[C].tile(*C.op.axis, 4, 16)
        s[panel].pragma(panel.op.axis[0], "tunecli.pack")
        s[held].compute_at(s[C], j)
        s[C].parallel(s[C].fuse(i, j))
        s[C].vectorize(lanes)
        s[C].pragma(lanes, "auto_unroll_max_step", 16)
        s[C].pragma(lanes, "unroll_explicit", True)
        _, inner = s[held].split(s[held].op.reduce_axis[0], nparts=3)
        partial = s.rfactor(held, inner)
        s[partial].storage_align(s[partial].op.axis[0], 8, 1)
        s[partial].unroll(s[partial].op.axis[0])
        s[panel].compute_inline()
        s[panel].compute_root()
        return s, [A, B, C]

    instance = instance_of(scheduled)
    tags = " ".join(step[0] for step in instance.schedule.steps)
    assert tags == "CHW CHR SP SP RE CA FU AN AN PR SP RF SA AN CI CR PR"
    assert mismatch(instance.dag, instance.schedule.steps) is None


def test_stages_are_numbered_by_what_is_returned():
    def scheduled():
        X = te.placeholder((8, 4))
        first, second = X * 2, te.compute((4,), lambda i: X[0, i])
        s = te.create_schedule([second.op, first.op])
        s[first].parallel(first.op.axis[1])
        return s, [X, first, second]

    instance = instance_of(scheduled)
    ((_, stage, loop, _),) = instance.schedule.steps
    assert (instance.dag.operations[stage].shape, loop) == ((8, 4), 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s, A, C: s[C].vectorize(C.op.reduce_axis[0]), "r is a reduction loop"),
        (lambda s, A, C: [s[C].split(C.op.axis[0], 2) for _ in "ab"], "i is not a loop of C"),
        (lambda s, A, C: s[C].split(C.op.axis[0]), "either factor= or nparts="),
        (lambda s, A, C: s[C].tensorize(), "schedules have no tensorize"),
        (lambda s, A, C: s[C].compute_inline(), "C is an output"),
        (lambda s, A, C: s[A * 2], "is not a stage of this schedule"),
        (lambda s, A, C: te.thread_axis("warp.x"), "is no thread axis"),
        (lambda s, A, C: get_config()["tile"], "no knob 'tile'"),
        (lambda s, A, C: get_config().define_knob("x", []), "has no possible values"),
        (lambda s, A, C: get_config().define_knob("x", range(10**6)), "over 100,000"),
        (lambda s, A, C: get_config().define_split("x", 10**30), "which is too long"),
    ],
)
def test_a_mistake_is_shown_at_its_line(call, words):
    def scheduled():
        A, B, C = matmul()
        call(s := te.create_schedule(C.op), A, C)
        return s, [A, B, C]

    with pytest.raises(tunecli.WorkloadError, match=f"(?s){words}.*test_templates.py"):
        Workload(scheduled).define()


def values_of(define):
    def derive(chooser):
        define(config := Config(chooser))
        return config.values["x"]

    return sorted(value for value, _ in every_outcome(derive))


@pytest.mark.parametrize(
    ("define", "values"),
    [
        (lambda c: c.define_knob("x", [(1, 2), (3, 4)]), [[1, 2], [3, 4]]),
        (lambda c: c.define_split("x", 6), [[-1, 1], [-1, 2], [-1, 3], [-1, 6]]),
        (lambda c: c.define_split("x", c.axis(6), "power2"), [[-1, 1], [-1, 2], [-1, 4]]),
        (lambda c: c.define_split("x", 6, "power2", no_tail=True), [[-1, 1], [-1, 2]]),
        (
            lambda c: c.define_split("x", 6, "verbose", max_factor=4),
            [[-1, n] for n in (1, 2, 3, 4)],
        ),
        (
            lambda c: c.define_split("x", 4, num_outputs=3, filter=lambda x: x.size[-1] > 1),
            [[-1, 1, 2], [-1, 1, 4], [-1, 2, 2]],
        ),
        (lambda c: c.define_split("x", 9, "candidate", candidate=[[-1, 5]]), [[-1, 5]]),
        (lambda c: c.define_reorder("x", "ab", "all"), [[0, 1], [1, 0]]),
        (lambda c: c.define_reorder("x", "abc", "interval_all", lower=1), [[0, 1, 2], [0, 2, 1]]),
        (lambda c: c.define_reorder("x", "ab", "candidate", candidate=["ba"]), [[1, 0]]),
        (
            lambda c: c.define_reorder("x", "abc", "interval_all", interval=(0, 2)),
            [[0, 1, 2], [1, 0, 2]],
        ),
        (
            lambda c: c.define_reorder(
                "x", "abcdef", "interleave", spatial=["ab", "cd"], reduce=["ef"]
            ),
            [[0, 2, 4, 1, 3, 5]],
        ),
        (
            lambda c: c.define_reorder(
                "x", "abcdef", "interleave_cuda", spatial=["ab", "cd"], reduce=["ef"]
            ),
            [[0, 2, 4, 5, 1, 3]],
        ),
        (lambda c: c.define_annotate("x", "ab", "unroll"), [["unroll", "unroll"]]),
        (
            lambda c: c.define_annotate("x", "abcd", "bind_gpu_virtual"),
            [["fuse", "blockIdx.x", "vthread", "threadIdx.x"]],
        ),
        (
            lambda c: c.define_annotate("x", "abc", "locate_cache", num_anchor=2),
            [[0, 1], [0, 2], [1, 2]],
        ),
        (lambda c: c.define_annotate("x", "a", "try_unroll"), [["none"], ["unroll"]]),
        (
            lambda c: c.define_annotate("x", "ab", "try_vec"),
            [["none", "none"], ["none", "vec"], ["vec", "none"]],
        ),
    ],
)
def test_the_values_of_a_knob(define, values):
    assert values_of(define) == values


def order_of(chooser, count, **options):
    (config := Config(chooser)).define_reorder("x", range(count), **options)
    return config.values["x"]


@pytest.mark.parametrize(("lower", "upper"), [(0, 30), (2, 12), (3, 7)])
def test_any_order_of_many_axes_comes_from_its_choices(lower, upper):
    options = {"policy": "interval_all", "lower": lower, "upper": upper}
    rng, identity = random.Random(0), list(range(30))
    assert order_of(Chooser(), 30, **options) == identity
    for _ in range(20):
        middle = rng.sample(identity[lower:upper], upper - lower)
        order = [*identity[:lower], *middle, *identity[upper:]]
        assert order_of(Chooser(Knob("x", "re", order).choices()), 30, **options) == order
        drawn = order_of(Chooser({}, rng), 30, **options)
        assert drawn[:lower] + sorted(drawn[lower:upper]) + drawn[upper:] == identity


def test_an_order_of_eight_axes_is_still_the_one_choice_that_logs_hold():
    chooser = Chooser({"x": "[7, 0, 1, 2, 3, 4, 6, 5]"})
    assert order_of(chooser, 8) == [7, 0, 1, 2, 3, 4, 6, 5] and list(chooser.made) == ["x"]


def test_annotations_fuse_loops_and_place_caches():
    def scheduled():
        A, B, C = matmul()
        cfg, s = get_config(), te.create_schedule(C.op)
        held, loops = s.cache_write(C, "local"), [C.op.axis[0], *s[C].split(C.op.axis[1], 2)]
        cfg.define_annotate("bind", loops, "bind_gpu")
        loops = cfg["bind"].apply(s, C, loops)[1:]
        cfg.define_annotate("cache", loops, "locate_cache", num_anchor=2)
        cfg["cache"].apply(s, C, loops, source=[[], [held]])
        return s, [A, B, C]

    steps = instance_of(scheduled).schedule.steps
    assert steps[2:] == [["FU", 3, [0, 1]], ["AN", 3, 0, 5], ["AN", 3, 1, 6], ["CA", 2, 3, 1]]


def test_a_template_that_rules_out_most_values_still_loads():
    def scheduled():
        (cfg := get_config()).multi_filter(lambda knobs: knobs["x"].val == 99)
        cfg.define_knob("x", range(100))
        return matmul()

    assert Workload(scheduled).define().template.samples[0].variant.knobs == {"x": 99}


def test_every_value_of_every_knob_applies_and_is_right():
    def scheduled():
        A, B, C = matmul(6, 5, 4)
        cfg, s = get_config(), te.create_schedule(C.op)
        axes = cfg.define_split(
            "i", cfg.axis(C.op.axis[0]), "power2", filter=lambda x: x.size[1] > 1
        )
        cfg.define_reorder("order", axes, "all")
        cfg.define_annotate("marks", axes[1:], "try_unroll_vec")
        loops = cfg["order"].apply(s, C, cfg["i"].apply(s, C, C.op.axis[0]))
        cfg["marks"].apply(s, C, loops[1:], max_unroll=3)
        return s, [A, B, C]

    instances = [x for x, _ in every_outcome(Workload(scheduled).define().template.instantiate)]
    (ruled_out,) = (each for each in instances if each.variant.fault)
    assert len(instances) == 12 and "max_unroll" in ruled_out.variant.fault
    assert not any(mismatch(x.dag, x.schedule.steps) for x in instances if x.schedule)


def test_both_algorithms_of_the_example_compute_the_convolution():
    (workload,) = load_workloads(str(ROOT / "workloads" / "conv_algorithms.py"))
    samples = workload.define((5, 3, 4)).template.samples
    assert [each.variant.knobs["algorithm"] for each in samples] == ["direct", "winograd"]
    for case in (make_case(each.dag) for each in samples):
        np.testing.assert_allclose(
            case.expected[0].value, workload.reference(*case.inputs), atol=1e-5
        )


def assert_printed_python_gives_the_same_program(dag, steps, layout, code=True):
    scope = {}
    exec(format_workload("f", dag, steps, layout), scope)
    again = Template(partial(scope["f"]), "f()").default
    assert dag_to_json(again.dag) == dag_to_json(dag)
    states = [replay(dag, steps), replay(again.dag, again.schedule.steps)]
    layouts = [Layout(layout), again.schedule.layout]
    if code:
        first, second = (module(s.dag, steps_of(s), x).text for s, x in zip(states, layouts))
    else:
        first, second = (
            [[x.annotation for x in stage.loops] for stage in s.stages] for s in states
        )
    assert first == second


@pytest.mark.parametrize("seed", range(24))
def test_printed_python_of_random_programs(seed):
    rng = random.Random(seed)
    dag = random_dag(rng)
    steps = steps_of(CpuSpace(dag, CPU, rewrites=False).derive(Chooser({}, rng)).state)
    assert_printed_python_gives_the_same_program(dag, steps, seed % 3)


def test_printed_python_of_records_in_ansors_style():
    folder = ROOT / "tests" / "data" / "ansor"
    workloads = {each.name: each for each in load_workloads(str(folder / "workloads.py"))}
    for record in LogReader(folder / "llvm.json", folder / "cuda.json"):
        (name, arguments), candidate = record.task.call, record.candidate
        dag, code = workloads[name].define_from_key(arguments).dag, record.task.kind == "llvm"
        assert_printed_python_gives_the_same_program(dag, candidate.steps, candidate.layout, code)


@needs_shared
@pytest.mark.parametrize("kind", ["llvm", "cuda"])
@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_printed_python_of_tvms_records(folder, kind, one_in):
    dag, records = corpus_records(folder, kind)
    for n, candidate in enumerate(record.candidate for record in one_in(4, records)):
        code = kind == "llvm" and n == 0
        assert_printed_python_gives_the_same_program(dag, candidate.steps, candidate.layout, code)
