"""Candidates that are refused before they are built, and what the user is told of them."""

import pickle

import pytest

from tunecli import ScheduleError, WorkloadError
from tunecli.frontend.definitions import Definitions
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.trial_setup import set_up_trials
from tunecli.records.record import Candidate, ErrorKind, Phase, Record, Result, Task, Variant


def test_refusals_keep_their_positions_and_the_deadline_ends_the_list():
    refusal = TrialFailure(ErrorKind.WRONG_ANSWER, Phase.DEFINITION, "it is wrong")
    answers = iter(["first", refusal, "third", OutOfTime(), "too late"])

    def setup_of(candidate):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    trials, refusals = set_up_trials([Candidate([])] * 5, setup_of)
    assert {n: trial.setup for n, trial in trials.items()} == {0: "first", 2: "third"}
    assert refusals == {1: refusal}


def test_a_failure_comes_back_whole_from_a_cluster_worker():
    sent = TrialFailure(
        kind=ErrorKind.INSTANTIATION, phase=Phase.BUILD, message="no", cause=ScheduleError("no")
    )
    sent.spent = 2.0
    got = pickle.loads(pickle.dumps(sent))
    assert (got.kind, got.phase, str(got), got.spent) == (sent.kind, sent.phase, "no", 2.0)
    assert isinstance(got.cause, ScheduleError)


@pytest.mark.parametrize("caught", [WorkloadError, ScheduleError])
def test_a_failed_variant_raises_one_error_for_users_and_the_search(caught):
    candidate = Candidate([], variant=Variant.failed({"tile": 7}, "7 does not divide 64"))
    record = Record(Task('["f"]', "llvm"), candidate, Result([]), number=3)
    with pytest.raises(caught, match="record 3 has no definition: 7 does not divide 64"):
        Definitions().dag(record)
