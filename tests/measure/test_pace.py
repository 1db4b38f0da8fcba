"""Telling kernels' times from the machine's changing speed."""

import numpy as np
import pytest

from tunecli.measure.pace import usual_times


def test_a_slow_spell_is_not_blamed_on_the_kernels_that_ran_in_it():
    """Call 20 has a kernel of its own in the two inferences that the spell covers."""
    rng = np.random.default_rng(0)
    true = np.append(rng.uniform(1, 5, 40), 0)
    true[40] = 0.9 * true[20]
    kernels = np.tile(np.arange(40), (8, 1))
    kernels[2:4, 20] = 40
    seconds = true[kernels] * np.exp(rng.normal(0, 0.01, kernels.shape))
    seconds[2:4] *= 1.25
    seconds[6, 20] *= 50  # An interruption.
    usual = usual_times(kernels.ravel(), seconds.ravel())
    assert usual.seconds[40] / usual.seconds[20] == pytest.approx(0.9, rel=0.02)
    assert usual.noise == pytest.approx(0.01, rel=0.4) and usual.samples[40] == 2
