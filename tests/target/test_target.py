import pytest

from tunecli import TargetError
from tunecli.target.cpu import local_cpu
from tunecli.target.target import parse_target


def test_a_target_prints_as_tvm_writes_it():
    target = parse_target("llvm --mcpu haswell -keys=cpu -mattr=+avx2,+fma")
    assert str(target) == "llvm -keys=cpu -mattr=+avx2,+fma -mcpu=haswell"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "cannot read the target"),
        ("lvm", "unknown target 'lvm'"),
        ("llvm -mcpuu=x", "did you mean 'mcpu'"),
        ("llvm -mcpu=a -mcpu=b", "twice"),
        ("llvm -mcpu=pentium9", "unknown -mcpu"),
        ("llvm -mtriple=riscv64-linux-gnu", "compiles for x86_64 and aarch64"),
        ("llvm -num-cores=0", "from 1 to"),
    ],
)
def test_a_bad_target_is_named(text, reason):
    with pytest.raises(TargetError, match=reason):
        local_cpu(parse_target(text))
