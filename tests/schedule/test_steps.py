import json

import pytest

from support import CORPUS, corpus_records, matmul, needs_shared
from tunecli import ScheduleError
from tunecli.dag.tensor import dag_of
from tunecli.frontend.hand_written import format_workload
from tunecli.ir.buffer import Scope
from tunecli.records.steps import PRAGMAS, TAGS, decode, encode, replay, sentences, steps_of
from tunecli.schedule.hints import CallLibrary, Pack
from tunecli.schedule.loop_steps import Annotate, AutoUnroll, SplitLoop
from tunecli.schedule.loops import Annotation
from tunecli.schedule.stage_steps import CacheRead
from tunecli.schedule.step import Step


def test_all_of_ansors_steps_exist():
    tags = ["AN", "FU", "PR", "RE", "SP", "FSP", "FFSP", "SA", "CA", "CI", "CR", "CHR", "CHW", "RF"]
    assert sorted([*TAGS, "PR"]) == sorted(tags)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([["AN", 2, 2, 2]], "r is a reduction loop"),
        ([["AN", 2, 7, 1]], "C has 3 loops, so no loop 7"),
        ([["AN", 9, 0, 1]], "no stage 9"),
        ([["CI", 2]], "C is an output"),
        ([["FU", 2, [0, 2]]], "not neighbours"),
        ([["RE", 2, [0, 1]]], "must be listed once"),
        ([["SP", 2, 0, 24, [0], 1]], "at least 1"),
        ([["SP", 2, 0, 24, [None], 1]], "not a valid lengths"),
        ([["FSP", 2, 0, 0, 1]], "not an earlier SP"),
        ([["RF", 2, 0, 0]], "i is not a reduction loop"),
        ([["PR", 2, 0, "tunecli.pakc"]], "'tunecli.pakc' is not supported; did you mean"),
        ([["PR", 2, 0, "tunecli.pack$1"]], "takes 2 arguments"),
        ([["PR", 2, 0, "auto_unroll_max_step$many"]], "not a valid limit"),
        ([["PR", 2, 0, "tunecli.library$cbals"]], "no library 'cbals'"),
        ([["CHR", 0, "shraed", [2]]], "no scope 'shraed'"),
        ([["CHW", 2, "register"]], "no scope 'register'"),
        ([["AN", 2, 0, 11]], "annotation 11 is not supported"),
        ([["XX", 2]], "not one of Ansor's steps"),
        ([["CHR", 0, "local", [2]], ["CHW", 3, "local"], ["CA", 1, 4, 0]], "outside loop i of C"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(steps, reason):
    with pytest.raises(ScheduleError, match=reason) as caught:
        replay(dag_of(matmul()), steps)
    assert f"step {len(steps) - 1}, {json.dumps(steps[-1])}" in str(caught.value)


def test_every_kind_of_step_has_a_stored_form():
    def kinds(base):
        return {leaf for kind in base.__subclasses__() for leaf in kinds(kind) or [kind]}

    assert kinds(Step) == {*TAGS.values(), *PRAGMAS.values()}


@pytest.mark.parametrize(
    ("raw", "step"),
    [
        (["AN", 2, 0, 3], Annotate(2, 0, Annotation.PARALLEL)),
        (["SP", 2, 1, 40, [8, 2], 1], SplitLoop(2, 1, 40, (8, 2), True)),
        (["CHR", 0, "shared", [2]], CacheRead(0, Scope.SHARED, (2,))),
        (["PR", 2, 0, "auto_unroll_max_step$16"], AutoUnroll(2, 0, 16)),
        (["PR", 2, 1, "tunecli.pack"], Pack(2, 1)),
        (["PR", 2, 0, "tunecli.library$cblas"], CallLibrary(2, 0, "cblas")),
    ],
)
def test_a_stored_step_is_typed_and_is_stored_the_same_again(raw, step):
    assert decode(raw) == step
    assert json.dumps(encode(step)) == json.dumps(raw)


def test_sentences_use_numbers_without_a_definition_and_names_with_one():
    assert sentences([["AN", 4, 0, 6]]) == ["bind loop 0 of stage 4 to threadIdx.x"]
    said = sentences([["AN", 2, 0, 3], ["AN", 2, 2, 3], ["ZZ"], ["CI", 1]], dag_of(matmul()))
    assert said[0] == "run loop i of C in parallel"
    assert said[1].startswith(
        "run loop 2 of stage 2 in parallel (does not fit the definition: r is"
    )
    assert said[2:] == [
        "unknown: 'ZZ' is not one of Ansor's steps",
        "inline stage 1 into its readers",
    ]


def test_steps_print_as_schedule_calls():
    steps = [["SP", 2, 1, 40, [8], 1], ["FU", 2, [0, 1]], ["AN", 2, 0, 3]]
    assert format_workload("f", dag_of(matmul()), steps, 0).split("\n\n")[2].splitlines() == [
        "s = te.create_schedule([C.op])",
        "[C_i, C_j, C_r] = [*s[C].op.axis, *s[C].op.reduce_axis]",
        "C_j_0, C_j_1 = s[C].split(C_j, factor=8)",
        "C_fused = s[C].fuse(C_i, C_j_0)",
        "s[C].parallel(C_fused)",
    ]


@needs_shared
@pytest.mark.parametrize("kind", ["llvm", "cuda"])
@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_loop_states_equal_tvms(folder, kind):
    dag, records = corpus_records(folder, kind)
    expected = json.loads((folder / f"{kind}.loops.json").read_text())
    assert len(records) == len(expected)
    for record, stages in zip(records, expected):
        state = replay(dag, record.candidate.steps)
        assert steps_of(state) == record.candidate.steps
        assert [stage.name for stage in state.stages] == [stage["name"] for stage in stages]
        for ours, theirs in zip(state.stages, stages):
            place = "inlined" if ours.inlined else "root"
            if at := ours.attach_point:
                place = [state.stages.index(at.stage), at.stage.loops.index(at.loop)]
            assert place == theirs["compute_at"]
            loops = [(loop.name, loop.annotation) for loop in ours.loops]
            assert loops == [(name, annotation) for name, _, annotation in theirs["iters"]]
