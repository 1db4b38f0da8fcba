"""The check of the CPU, against LLVM's own on this machine and against qemu's models."""

from dataclasses import replace

import pytest

from c_programs import HASWELL, compiled, needs, on_x86, run
from tunecli.codegen.builder import Builder
from tunecli.codegen.llvm import object_code
from tunecli.exporters.detection import Detector
from tunecli.target.cpu import cpu_for
from tunecli.target.features import ARM_FEATURES, X86_FEATURES, baseline_model, exported_features
from tunecli.target.host import this_host
from tunecli.target.target import parse_target

MAIN = "int report(void);\nint main(void) { return report(); }\n"
SSE4 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
AVX2 = SSE4 | {"avx", "avx2", "f16c", "fma", "bmi", "bmi2", "lzcnt", "movbe"}


def reporting_object(target, features):
    """Its function `report` prints a byte for each feature."""
    cpu, builder = cpu_for(parse_target(target)), Builder({})
    detector = Detector(builder, cpu.triple)
    for feature in features:
        found = builder.fresh(f"zext {detector.has_all([feature])} to i32")
        builder.fresh(builder.call("i32", "putchar", [f"i32 {found}"]))
    builder.do("ret i32 0")
    parts = [f'target triple = "{cpu.triple}"', builder.definition("i32 @report()")]
    parts += *detector.definitions, *builder.declarations.values(), "attributes #0 = { nounwind }"
    return object_code("\n".join(parts), replace(cpu, name=baseline_model(cpu), features=""))


def found(features, program, **options):
    status, output = run(program, **options)
    assert status == 0
    return {feature for feature, is_there in zip(features, output, strict=True) if is_there}


@pytest.fixture(scope="module")
def x86_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    (folder / "report.o").write_bytes(reporting_object("llvm", X86_FEATURES))
    return compiled(folder, MAIN, "report.o")


@on_x86
@needs("cc")
def test_it_finds_what_llvm_finds_on_this_machine(x86_program):
    expected = {feature for feature in X86_FEATURES if this_host().features[feature]}
    assert found(X86_FEATURES, x86_program) == expected


@on_x86
@needs("cc", "qemu-x86_64")
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("qemu64", {"sse3"}),
        ("Nehalem", SSE4),
        ("Haswell", AVX2),
        *((f"Haswell,-{x}", AVX2 - {x}) for x in ("movbe", "f16c", "fma", "avx2", "popcnt")),
        ("Nehalem,+bmi1", SSE4 | {"bmi"}),
        ("Nehalem,+abm", SSE4 | {"lzcnt"}),
        ("Haswell,-xsave", AVX2 - {"avx", "avx2", "f16c", "fma"}),  # No system saves its registers.
        ("Haswell,level=4", AVX2 - {"avx2", "bmi", "bmi2"}),  # It has no leaf 7.
    ],
)
def test_it_finds_each_feature_of_an_emulated_cpu(x86_program, cpu, expected):
    assert found(X86_FEATURES, x86_program, cpu=cpu) == expected


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_it_reads_the_hwcaps_of_aarch64(tmp_path):
    code = reporting_object("llvm -mtriple=aarch64-linux-gnu", ARM_FEATURES)
    (tmp_path / "report.o").write_bytes(code)
    program = compiled(tmp_path, MAIN, "report.o", compiler=["aarch64-linux-gnu-gcc", "-static"])
    for cpu, expected in ("cortex-a53", ()), ("neoverse-n1", ["dotprod"]), ("max", ARM_FEATURES):
        assert found(ARM_FEATURES, program, cpu=cpu, qemu="qemu-aarch64") == set(expected)


def test_macos_is_asked_through_sysctl():
    code = reporting_object("llvm -mtriple=arm64-apple-darwin", ARM_FEATURES)
    assert b"_sysctlbyname" in code and b"FEAT_DotProd" in code and b"getauxval" not in code


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("llvm -mattr=-avx512f", AVX2),
        ("llvm -mattr=-f16c", AVX2 - {"f16c"}),
        ("llvm -mattr=-sse4.2", AVX2 - {"sse4.2", "avx", "avx2", "f16c", "fma"}),
        (HASWELL, AVX2),
        ("llvm -mcpu=x86-64 -mattr=+avx", SSE4 - {"popcnt"} | {"avx"}),
    ],
)
def test_an_export_needs_what_its_target_implies_and_nothing_that_was_turned_off(target, expected):
    has = {*X86_FEATURES, "sse2", "sse4a", "aes"} - {"avxvnni"}
    features = dict.fromkeys(has, True)
    zen4 = replace(this_host(), triple="x86_64-linux-gnu", cpu="znver4", features=features)
    assert set(exported_features(cpu_for(parse_target(target), host=zen4))) == expected
