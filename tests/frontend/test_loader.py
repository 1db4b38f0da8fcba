import sys

import pytest

from tunecli import TunecliWarning, WorkloadError
from tunecli.frontend.loader import load_workloads

FOR_TVM = """
import tvm
from tvm import te, topi, auto_scheduler
from tvm.topi.utils import get_const_tuple
from tvm.topi.nn.pad import pad
from tvm.topi.testing import conv2d_nchw_python

@auto_scheduler.register_workload
def layer(n, channels=3, *, dtype="float32"):
    X = te.placeholder((n, channels, 8, 8), dtype, "X")
    W = te.placeholder((4, channels, 3, 3), dtype, "W")
    bias = te.placeholder((1, 4, 1, 1), dtype, "bias")
    conv = topi.nn.conv2d_nchw(X, W, (1, 1), (1, 1), dilation=1, out_dtype=dtype)
    assert get_const_tuple(conv.shape) == (n, 4, 8, 8) and callable(pad)
    return [X, W, bias, topi.nn.relu(conv + bias)]

if __name__ == "__main__":
    raise SystemExit("this must not run")
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "work.py").write_text(text, encoding)
    return load_workloads(str(tmp_path / "work.py"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_for_tvm_loads_with_tvms_stages(tmp_path, encoding):
    (layer,) = load(tmp_path, FOR_TVM, encoding)
    definition = layer.define([2])
    assert definition.key == '["layer", 2, 3, "float32"]'
    assert layer.define_from_key([2, 3, "float32"]).key == definition.key
    names = [op.name for op in definition.dag.operations]
    assert names == ["X", "pad_temp", "W", "conv2d_nchw", "bias", "T_add", "compute"]
    axes = [axis.name for axis in definition.dag.computes[1].all_axes]
    assert axes == ["nn", "ff", "yy", "xx", "rc", "ry", "rx"]


def test_an_installed_tvm_stays_visible(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", installed := object())
    load(tmp_path, FOR_TVM)[0].define([1])
    assert sys.modules["tvm"] is installed and "tvm.te" not in sys.modules


def test_a_missing_argument_is_asked_for_by_name(tmp_path):
    with pytest.raises(WorkloadError, match="layer needs n; add --args n="):
        load(tmp_path, FOR_TVM)[0].define()


def test_a_missing_part_of_tvm_is_named_at_the_users_line(tmp_path):
    (layer,) = load(tmp_path, FOR_TVM.replace("topi.nn.relu", "topi.vision.nms"))
    with pytest.raises(WorkloadError, match=r"does not have tvm.topi.vision.nms\n.*work.py:15"):
        layer.define([1])


def test_a_tutorials_driver_is_not_needed(tmp_path):
    with pytest.warns(TunecliWarning, match="tvm.target.Target, so .* only run up to line 19"):
        assert len(load(tmp_path, FOR_TVM + 'target = tvm.target.Target("llvm")\n')) == 1
