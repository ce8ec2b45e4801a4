"""How much worse one set of runs is than another, as a confidence interval.

The test is Student's t on trimmed means: Tukey and McLaughlin's for pairs, and Yuen's for two separate sets.
Trimming keeps a few runs that met a cold cache or a neighbour from deciding the result.
"""

import math
from bisect import bisect_left
from itertools import accumulate
from statistics import median
from typing import Callable, List, NamedTuple, Sequence, Tuple

PASSED, REGRESSED, NOISY = "passed", "regressed", "noisy"
# It is higher than the usual 95%, since the interval is looked at again after each new run.
CONFIDENCE = 0.99
# Each side goes first twice. With fewer pairs, chance alone too often makes them agree.
FEWEST_PAIRS = 4
_TRIMMED_SHARE = 0.2  # of each end
_INTEGRATION_STEPS = 4000


class Loss(NamedTuple):
    """How much worse the new runs are, as a share of the old. It is negative when they are better."""

    estimate: float
    low: float
    high: float

    def outcome(self, limit: float) -> str:
        """PASSED or REGRESSED if the whole interval lies on one side of the limit, and otherwise NOISY."""
        if self.high <= limit:
            return PASSED
        return REGRESSED if self.low > limit else NOISY


class _Mean(NamedTuple):
    value: float
    variance: float  # the square of its standard error
    freedom: float  # the degrees of freedom of that


def paired_loss(before: Sequence[float], after: Sequence[float], better: str) -> Loss:
    """Compare runs that were taken in pairs, by the ratio within each pair."""
    old, new, as_share = _rescale(before, after)
    changes = [second - first for first, second in zip(old, new)]
    return _loss(_trimmed_mean(changes), _warm_mean(changes), as_share, better)


def unpaired_loss(before: Sequence[float], after: Sequence[float], better: str) -> Loss:
    """Compare two sets of runs that were taken at different times."""
    old, new, as_share = _rescale(before, after)
    means = _trimmed_mean(old), _trimmed_mean(new)
    variance = sum(mean.variance for mean in means)
    freedom = 1.0
    if variance > 1e-100:  # Welch and Satterthwaite's formula, which needs some variance to divide by
        freedom = 1 / sum((mean.variance / variance) ** 2 / mean.freedom for mean in means)
    change = _Mean(means[1].value - means[0].value, variance, freedom)
    return _loss(change, _warm_mean(new) - _warm_mean(old), as_share, better)


def _rescale(
    before: Sequence[float], after: Sequence[float]
) -> Tuple[List[float], List[float], Callable[[float], float]]:
    """Put the samples on a scale where a difference stands for a ratio, and give the way back to a share.

    That is the logarithm. A metric that reaches zero or below has none, and is divided by its usual size.
    """
    if min(*before, *after) > 1e-150:
        return [math.log(value) for value in before], [math.log(value) for value in after], _growth
    largest = max(map(abs, (*before, *after)))
    # The floor keeps the squares finite, and makes any change from zero a large one.
    size = max(abs(median(before)), largest / 100, 1e-150)
    return [value / size for value in before], [value / size for value in after], float


def _growth(logarithm: float) -> float:
    return math.expm1(min(logarithm, 100))  # a wider interval would overflow, and tell no more


def _trimmed_mean(values: Sequence[float]) -> _Mean:
    """Take the mean of the middle values. Its error comes from all of them, with the ends pulled in."""
    cut = int(len(values) * _TRIMMED_SHARE)
    middle = sorted(values)[cut : len(values) - cut]
    winsorised = [middle[0]] * cut + middle + [middle[-1]] * cut
    centre = math.fsum(winsorised) / len(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    freedom = max(len(middle) - 1, 1)
    return _Mean(math.fsum(middle) / len(middle), squares / len(middle) / freedom, freedom)


def _warm_mean(values: Sequence[float]) -> float:
    """Take the plain mean, without the first value, which may be from a cold start."""
    warm = values[1:] or values
    return math.fsum(warm) / len(warm)


def _loss(change: _Mean, untrimmed: float, as_share: Callable[[float], float], better: str) -> Loss:
    """Make the interval. It reaches up to the untrimmed change, so that a job that stalls does not pass."""
    margin = t_quantile(change.freedom) * math.sqrt(change.variance)
    sign = -1 if better == "higher" else 1
    changes = (change.value, change.value - margin, change.value + margin, untrimmed)
    # Rounding lets a loss of exactly the limit pass.
    estimate, *ends, plain = (round(sign * as_share(each), 9) for each in changes)
    return Loss(estimate, low=min(ends), high=max(*ends, plain))


def t_quantile(freedom: float) -> float:
    """Give the t that Student's distribution stays within, on both sides, with the chance CONFIDENCE.

    The standard library has no such function. With t = sqrt(freedom) * tan(angle), the density is
    proportional to cos(angle) ** (freedom - 1), which is summed here.
    """
    step = math.pi / 2 / _INTEGRATION_STEPS
    heights = (math.cos((index + 0.5) * step) ** (freedom - 1) for index in range(_INTEGRATION_STEPS))
    areas = list(accumulate(heights))
    angle = (bisect_left(areas, CONFIDENCE * areas[-1]) + 0.5) * step
    return math.sqrt(freedom) * math.tan(angle)


def is_usable(sample: float) -> bool:
    """Whether the sample is finite, and small enough to square."""
    return abs(sample) < 1e150
