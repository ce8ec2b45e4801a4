import math
import random
from collections import Counter

import pytest

from envspec.probe.intervals import (
    FEWEST_PAIRS,
    NOISY,
    PASSED,
    REGRESSED,
    paired_loss,
    t_quantile,
    unpaired_loss,
)

BEFORE = [101, 104, 97, 55, 100, 99, 103, 98, 102, 96]
AFTER = [50, 88, 80, 47, 84, 83, 85, 81, 87, 79]


# From scipy.stats.t.ppf(0.995, freedom).
@pytest.mark.parametrize(
    ("freedom", "t"), [(1, 63.657), (2, 9.925), (2.9, 6.045), (5, 4.032), (30, 2.75), (400, 2.588)]
)
def test_t_is_that_of_students_distribution(freedom, t):
    assert t_quantile(freedom) == pytest.approx(t, rel=0.015)


def test_the_intervals_are_those_that_scipy_gives_for_the_logarithms():
    # scipy.stats.mstats.trimmed_mean_ci with alpha=0.01, and ttest_ind with trim=0.2 and equal_var=False.
    before, after = sorted(BEFORE), sorted(AFTER)  # The worst runs then count as cold starts.
    assert unpaired_loss(before, after, "higher")[1:] == pytest.approx((0.1161, 0.232), abs=0.002)
    assert paired_loss(BEFORE, AFTER, "higher")[1:] == pytest.approx((0.1452, 0.1873), abs=0.002)


def outcomes(cost, noise, slow_share):
    """Add pairs as `verify --against` does, on a machine that drops to about half speed for some ten runs."""
    generator, counts, is_slow = random.Random(1), Counter(), False
    for _ in range(50):
        samples = {"old": [], "new": []}
        for pairs in range(1, 201):
            for side in ("old", "new") if pairs % 2 else ("new", "old"):
                if generator.random() < 0.1:
                    is_slow = generator.random() < slow_share
                seconds = (cost if side == "new" else 1) * (1.8 if is_slow else 1)
                samples[side].append(1 / seconds / math.exp(generator.gauss(0, noise)))
            if pairs >= FEWEST_PAIRS and pairs % 2 == 0:
                outcome = paired_loss(*samples.values(), "higher").outcome(0.1)
                if outcome != NOISY:
                    break
        counts[outcome] += 1
    return counts


@pytest.mark.parametrize(("noise", "slow_share"), [(0.02, 0), (0.1, 0), (0.05, 0.5)])
def test_pairs_tell_a_fifth_more_work_from_noise(noise, slow_share):
    assert outcomes(1, noise, slow_share) == {PASSED: 50}
    assert outcomes(1.2, noise, slow_share)[REGRESSED] >= 48


@pytest.mark.parametrize("loss", [paired_loss, unpaired_loss])
def test_a_job_that_stalls_does_not_pass_although_its_stalls_are_trimmed(loss):
    assert loss([100] * 10, [100, 100, 14, *[100] * 7], "higher").outcome(0.1) == NOISY


def test_drift_cancels_in_pairs_and_not_otherwise():
    before = [100, 50, 80, 30, 120, 60]
    after = [value * 0.8 for value in before]
    assert paired_loss(before, after, "higher") == (0.2, 0.2, 0.2)
    assert unpaired_loss(before, after, "higher").outcome(0.1) == NOISY


@pytest.mark.parametrize("counts", [(200, 5), (5, 200), (12, 12)])
def test_wide_noise_is_hardly_ever_a_regression_at_any_counts(counts):
    generator = random.Random(1)
    sets = ([[generator.uniform(60, 140) for _ in range(count)] for count in counts] for _ in range(200))
    assert sum(unpaired_loss(*both, "higher").outcome(0.1) == REGRESSED for both in sets) <= 2


@pytest.mark.parametrize("loss", [paired_loss, unpaired_loss])
def test_one_cold_run_is_not_noise(loss):
    assert loss([100, 100, 101, 99, 100], [35, 100, 99, 101, 100], "higher").outcome(0.1) == PASSED


@pytest.mark.parametrize("loss", [paired_loss, unpaired_loss])
@pytest.mark.parametrize(
    ("before", "after", "better", "outcome"),
    [
        (100, 90, "higher", PASSED),
        (100, 89, "higher", REGRESSED),
        (100, 111, "lower", REGRESSED),
        (100, 0, "higher", REGRESSED),
        (0, 0, "lower", PASSED),
        (0, 1e-9, "lower", REGRESSED),
        (-10, -12, "higher", REGRESSED),
        (-1e-6, -1.2e-6, "higher", REGRESSED),
        (1e-140, 1e140, "lower", REGRESSED),
        (-1e-140, 1e140, "lower", REGRESSED),
    ],
)
def test_edges(loss, before, after, better, outcome):
    assert loss([before] * 4, [after] * 4, better).outcome(0.1) == outcome
