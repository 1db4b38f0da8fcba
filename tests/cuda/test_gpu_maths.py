"""The operations that a GPU has instructions for, as PTX in the emulator."""

import numpy as np
import pytest

from support import gpu_binary, run_ptx
from tunecli import te
from tunecli.dag.tensor import dag_of

SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-42])


def on_gpu(function, *arrays, lanes=2, arch=80):
    """The result and the PTX of `function` over arrays whose length is a multiple of 8."""
    inputs = [te.placeholder(a.shape, a.dtype.name) for a in arrays]
    result = te.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)))
    stage = len(arrays)
    steps = [["SP", stage, 0, len(arrays[0]), [256, lanes], 1]]
    steps += [["AN", stage, 0, 5], ["AN", stage, 1, 6], ["AN", stage, 2, 2]]
    binary = gpu_binary(dag_of([*inputs, result]), steps, arch)
    output = np.zeros(result.shape, result.dtype)
    run_ptx(binary, arrays, [output])
    return output, binary.ptx


@pytest.mark.parametrize(("name", "base"), [("exp", np.e), ("exp2", 2.0), ("exp10", 10.0)])
def test_exp_leaves_two_of_its_four_epsilons_to_the_hardware(name, base):
    """The emulator's `ex2` rounds correctly, and a GPU's may be two units in the last place off."""
    exponents = np.concatenate([np.linspace(-160, 135, 40_000), np.linspace(127.9, 128.1, 800)])
    x = np.concatenate([exponents / np.log2(base), SPECIAL]).astype("float32")
    result, ptx = on_gpu(getattr(te, name), x)
    info = np.finfo("float32")
    with np.errstate(all="ignore"):
        exact = (base ** x.astype(float)).astype("float32")
    np.testing.assert_allclose(result, exact, 2 * info.eps, info.smallest_subnormal)
    assert ptx.count("ex2.approx") == 2


@pytest.mark.parametrize("arch", [75, 80])
@pytest.mark.parametrize(("ours", "numpys"), [(te.max, np.maximum), (te.min, np.minimum)])
def test_max_and_min_propagate_nan(ours, numpys, arch):
    a, b = np.repeat(SPECIAL, 8), np.tile(SPECIAL, 8)
    result, ptx = on_gpu(ours, a, b, arch=arch)
    np.testing.assert_array_equal(result, numpys(a, b))
    assert ptx.count(".NaN.f32") == (2 if arch >= 80 else 0)


@pytest.mark.parametrize(("arch", "lanes"), [(75, 2), (80, 1), (80, 2), (80, 8)])
@pytest.mark.parametrize(("dtype", "packed"), [("float16", ".f16x2"), ("bfloat16", ".bf16x2")])
def test_16_bit_floats_convert_as_numpy_does(dtype, packed, arch, lanes):
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, dtype="uint32")
    ties = bits >> 16 << 16 | 0x8000
    x = np.concatenate([bits.view("float32"), ties.view("float32"), SPECIAL])
    with np.errstate(all="ignore"):
        rounded, ptx = on_gpu(lambda v: v.astype(dtype), x, lanes=lanes, arch=arch)
        widened, _ = on_gpu(lambda v: v.astype("float32"), rounded, lanes=lanes, arch=arch)
        np.testing.assert_array_equal(widened, x.astype(dtype).astype("float32"))
    assert ptx.count(f"cvt.rn{packed}.f32") == (lanes // 2 if arch >= 80 else 0)
