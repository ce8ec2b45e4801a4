"""The pairs of one measurement, for a report's JSON and as a line of text."""

from collections import Counter
from typing import List

from ...core.findings import Json
from ..intervals import paired_loss
from .comparison import Compared

_COLUMNS = 41


def list_pairs(compared: Compared) -> List[Json]:
    samples = zip(compared.before.samples, compared.now.samples)
    return [{"before": before, "after": after} for before, after in samples]


def draw_pairs(compared: Compared) -> str:
    """Draw each pair's loss on an axis: `10% better ....|....:..o3.. 20% worse`.

    An `o` is one pair, a digit several and `#` over nine. `|` is no change, and `:` the limit.
    """
    samples = zip(compared.before.samples, compared.now.samples)
    losses = [paired_loss([before], [after], compared.now.better).estimate for before, after in samples]
    reach = max(compared.limit, 0.01)
    left, right = min(-reach, *losses), max(2 * reach, *losses)

    def column(loss: float) -> int:
        return round((loss - left) / (right - left) * (_COLUMNS - 1))

    marks = ["."] * _COLUMNS
    for position, count in Counter(map(column, losses)).items():
        marks[position] = "o23456789#"[min(count, 10) - 1]
    # The two lines go between the columns, so that they hide no pair.
    marks[column(0)] += "|"
    marks[column(compared.limit)] += ":"
    return f"{-left:.0%} better {''.join(marks)} {right:.0%} worse"
