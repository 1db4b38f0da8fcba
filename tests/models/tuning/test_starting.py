"""A model that has started once starts from its saved image, and never from a stale one."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_texts import parsed

import tunecli
from tunecli import ModelError, TunecliWarning, cache
from tunecli.models.onnx.storage import StoredFile
from tunecli.tuning.model import preparing
from tunecli.tuning.model.start_cache import Start, saved_model, start_key
from tunecli.tuning.options import TuneOptions

X = np.random.default_rng(0).standard_normal((3, 64), np.float32)
SIZES = {"n": 3}


def network(seed=0):
    """The weight that its kernel reads is computed from one in the file."""
    weight = np.random.default_rng(seed).standard_normal((512, 64), np.float32)
    text = "net (float[n, 64] x) => (float[n, 512] y) { t = Transpose(w)  u = Neg(t)  %s }"
    return parsed(text % "y = MatMul(x, u)", w=weight)


def assert_right(model, seed=0):
    (expected,) = ReferenceEvaluator(network(seed)).run(None, {"x": X})
    np.testing.assert_allclose(model(X), expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def path(tmp_path):
    onnx.save(network(), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def opened(monkeypatch):
    """The models that were imported in this process."""
    found, job_of = [], preparing._job_of
    monkeypatch.setattr(preparing, "_job_of", lambda x: found.append(x.source) or job_of(x))
    return found


def test_a_second_process_needs_neither_onnx_nor_the_compiler(path):
    expected = tunecli.compile(path, sizes=SIZES)(np.ones_like(X)).sum()
    script = f"""
import sys, numpy, tunecli
model = tunecli.compile({str(path)!r}, sizes={SIZES})
print(model(x := numpy.ones((3, 64), "float32")).sum(), len([*model.executable.trace({{"x": x}})]))
print(sorted({{"onnx", "tunecli.codegen.build", "tunecli.search"}} & sys.modules.keys()))"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == [str(expected), "1", "[]"]
    start = Start(path, TuneOptions(sizes=SIZES))
    assert len(saved_model(start, start_key(start)).image) < path.stat().st_size / 2


def test_a_model_without_an_image_starts_again_without_the_search(path):
    expected = tunecli.compile(network(), sizes=SIZES)(np.ones_like(X)).sum()
    script = f"""
import sys, numpy, onnx, tunecli
model = tunecli.compile(onnx.load({str(path)!r}), sizes={SIZES})
print(model(numpy.ones((3, 64), "float32")).sum())
print(sorted({{"lightgbm", "tunecli.search"}} & sys.modules.keys()))"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == [str(expected), "[]"]


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_that_are_rewritten_with_the_same_size_and_time_are_seen(
    tmp_path, opened, is_external
):
    path, other = tmp_path / "net.onnx", tmp_path / "other" / "net.onnx"
    other.parent.mkdir()
    for seed, each in enumerate((path, other)):
        onnx.save(network(seed), each, save_as_external_data=is_external, location="data")
    for _ in range(2):
        assert_right(tunecli.compile(path, sizes=SIZES))
    assert len(opened) == 1
    name = "data" if is_external else "net.onnx"
    before = (changed := tmp_path / name).stat()
    changed.write_bytes((other.parent / name).read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_right(tunecli.compile(path, sizes=SIZES), seed=1)
    assert len(opened) == 2
    changed.unlink()
    with pytest.raises(ModelError, match=r"missing|No such file"):
        tunecli.compile(path, sizes=SIZES)


def test_all_that_decides_a_model_is_in_its_key(path, tmp_path, monkeypatch):
    def key(follows_log=False, **options):
        return start_key(Start(path, TuneOptions(**options), follows_log))

    (log := tmp_path / "log.json").write_text("a")
    keys = [key(), key(True), key(threads=1), key(seed=1), key(seconds=1), key(rewrites=False)]
    keys += [key(sizes=SIZES), key(sizes={"n": (3, 4)}), key(inputs={"x": X}), key(log=log)]
    keys += [key(inputs={"x": -X}), key(precision="bfloat16"), key(targets=["llvm -mcpu=haswell"])]
    log.write_text("b")
    keys.append(key(log=log))
    assert key(seconds=1) == key(seconds=2) and key(sizes=SIZES) == key(sizes={"n": [3]})
    monkeypatch.setenv("OMP_NUM_THREADS", "977")
    keys.append(key())
    assert None not in keys and len(set(keys)) == len(keys)
    assert key(log="-") is key(log=tmp_path) is key(sizes={"n": iter([3])}) is None


def test_a_file_that_could_still_change_within_its_second_is_not_trusted(path, monkeypatch):
    file = StoredFile(path, 1, 0, 1, changed=7 * 10**9)
    monkeypatch.setattr("time.time_ns", lambda: 7 * 10**9 + 500)
    assert not file.is_settled
    monkeypatch.undo()
    assert file.is_settled


def test_a_spoilt_image_is_made_again(path, opened):
    tunecli.compile(path, sizes=SIZES)
    entry = cache.folder() / start_key(Start(path, TuneOptions(sizes=SIZES)))
    entry.write_bytes(entry.read_bytes()[:-9])
    for _ in range(2):
        assert_right(tunecli.compile(path, sizes=SIZES))
    assert len(opened) == 2


def test_warnings_that_were_filtered_at_first_are_given_at_a_later_start(tmp_path, opened):
    zero = parsed("net (float[4] x) => (float[4] y) { y = Sub(x, x) }")
    onnx.save(zero, path := tmp_path / "zero.onnx")
    with warnings.catch_warnings(action="ignore"):
        tunecli.compile(path)
    with pytest.warns(TunecliWarning, match="zero is not checked as a whole"):
        tunecli.compile(path)
    assert len(opened) == 1


def test_tuning_leaves_an_image_for_compile(path, tmp_path, opened):
    tunecli.tune(path, sizes=SIZES, trials=1, log=(log := tmp_path / "log.json"))
    for options in ({}, {"sizes": SIZES}, {"seconds": 60}):
        assert_right(tunecli.compile(path, log=log, **options))
    assert not opened
    for _ in range(2):
        assert_right(tunecli.load(log, path))
    assert len(opened) == 1


def test_a_large_model_is_prepared_in_a_child_whose_warnings_arrive(path, opened, monkeypatch):
    monkeypatch.setattr("tunecli.tuning.model.starting._LARGE_BYTES", 0)
    with pytest.warns(TunecliWarning, match="n ?= ?"):
        assert_right(tunecli.compile(path))
    assert not opened


def test_of_several_starts_at_once_one_prepares_the_model(path, opened):
    for model in ThreadPoolExecutor(3).map(partial(tunecli.compile, sizes=SIZES), [path] * 3):
        assert_right(model)
    assert opened == [path]
