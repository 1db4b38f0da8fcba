"""Timing with the weights outside the caches."""

import ctypes

import numpy as np
import pytest

import tunecli
from support import CPU, cli, matmul
from tunecli.backends.fitting import best_fits
from tunecli.errors import recorded_warnings
from tunecli.measure.cpu.cold import WeightCopies
from tunecli.measure.cpu.repeat import Arguments, Repeater
from tunecli.records.reader import LogReader
from tunecli.records.summary import summarise

pytestmark = pytest.mark.usefixtures("reused_workers")


def test_each_call_has_its_own_copy_of_the_weights_and_shares_the_rest():
    arrays = [np.full(size, n, np.uint8) for n, size in enumerate((100, 5000, 30, 64))]
    copies = WeightCopies([1, 2], cache_bytes=1 << 16)
    tables = copies.arguments(arrays).tables
    assert len(tables) * 3 * 4096 >= 3 << 16
    for n, array in enumerate(arrays):
        assert len(set(tables[:, n])) == (len(tables) if n in (1, 2) else 1)
        assert all(ctypes.string_at(int(at), array.size) == array.tobytes() for at in tables[:, n])


def test_calls_go_round_the_copies_and_carry_on_where_they_stopped():
    seen, signature = [], (ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p, ctypes.c_int32)
    kernel = ctypes.CFUNCTYPE(None, *signature)(lambda table, *_: seen.append(table[1]))
    arguments, repeater = Arguments(np.arange(6, dtype=np.uintp).reshape(3, 2), 1), Repeater(CPU)
    for count in (4, 1, 2):
        repeater.seconds(ctypes.cast(kernel, ctypes.c_void_p).value, arguments, np.zeros(1), count)
    assert seen == [3, 5, 1, 3, 5, 1, 3]


def test_cold_times_are_kept_apart_from_warm_ones(tmp_path):
    def layer():
        return matmul(2, 64, 64, layout_free=True)

    log = tmp_path / "log.json"
    for cold in (True, False):
        tunecli.tune(layer, trials=2, log=log, cold_weights=cold)
    best = [summary.best for summary in summarise(LogReader(log))]
    assert [record.task.machine.has_cold_weights for record in best] == [True, False]
    for cold, record in zip((True, False), best):
        assert best_fits(best, None, False, cold_weights=cold) == [record]
    assert cli("inspect", log).stdout.count("threads, cold weights") == (CPU.threads > 1)
    tunecli.replay(log, append=True)
    assert len(summarise(LogReader(log))) == 2


def test_a_workload_without_weights_gets_one_warning_where_the_option_is_given(tmp_path):
    with recorded_warnings(withheld=True) as warnings:
        tunecli.tune(matmul, trials=1, cold_weights=True, log=tmp_path / "log.json")
        tunecli.verify(tmp_path / "log.json")
    assert sum("no layout-free input" in each for each in warnings) == 1
