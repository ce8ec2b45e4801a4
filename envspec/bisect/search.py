"""The search for the changes that make a mixture bad. It knows nothing of what a change or a trial is."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Protocol

from envspec.bisect.mixtures import Part

Outcome = Literal["good", "bad", "skip"]
_MOST_SKIPS_IN_A_ROW = 6


class Group(NamedTuple):
    """Changes that move together."""

    members: tuple[Part, ...]
    needs: frozenset[Part]  # the members, and every change that a mixture with them must have too


class Trial(Protocol):
    def __call__(self, changes: frozenset[Part], *, expect: Outcome | None = None) -> Outcome:
        """Try GOOD with these changes. With `expect`, try it afresh, and raise if it comes out otherwise."""


class Cause(NamedTuple):
    groups: Sequence[Group]  # Several are harmful only together, unless `is_among` is set.
    changes: frozenset[Part]  # of the smallest mixture that was seen to be bad
    is_among: bool = False  # Skipped trials left it open which of the groups are harmful.


def bisect(outcome_at: Callable[[int], Outcome], low: int, high: int, width: int = 1) -> tuple[int, int]:
    """Move a good position and a bad one to within `width` of each other, or as near as skips allow."""
    skipped: list[int] = []
    skips_in_a_row = 0
    while high - low > width and skips_in_a_row < _MOST_SKIPS_IN_A_ROW:
        # Skips come in runs, so try the middle of the longest stretch that has none.
        tried = sorted([low, high, *(position for position in skipped if low < position < high)])
        start, end = max(pairwise(tried), key=lambda stretch: stretch[1] - stretch[0])
        if end - start == 1:
            break
        middle = (start + end) // 2
        match outcome_at(middle):
            case "good":
                low, skips_in_a_row = middle, 0
            case "bad":
                high, skips_in_a_row = middle, 0
            case "skip":
                skipped.append(middle)
                skips_in_a_row += 1
    return low, high


def find_cause(
    groups: Sequence[Group], trial: Trial, fixed: frozenset[Part] = frozenset(), suspect: Group | None = None
) -> Cause:
    """Find the groups that turn the good mixture `fixed` bad, given that all of them together do.

    Each group comes after those that it needs, so that any first few make a mixture that can load.
    """

    def changes_with(some: Sequence[Group]) -> frozenset[Part]:
        return fixed.union(*(group.needs for group in some))

    def outcome_of_first(count: int) -> Outcome:
        return trial(changes_with(groups[:count]))

    low, high = 0, len(groups)
    if suspect:
        count = groups.index(suspect) + 1
        match outcome_of_first(count):
            case "good":
                low = min(count, high - 1)
            case "bad":
                high = count
    # The last two are tried alone, which tells them apart and also shows whether one is harmful by itself.
    low, high = bisect(outcome_of_first, low, high, width=2)
    skipped: list[Group] = []
    for group in groups[low:high]:
        outcome = trial(changes_with([group]))
        if outcome == "bad":
            untested = [each for each in skipped if each.needs <= group.needs]
            return Cause([group, *untested], changes_with([group]), is_among=bool(untested))
        if outcome == "skip":
            skipped.append(group)

    # Those that could not be tried alone go last, since they may only lack one of the others.
    groups = [*(group for group in groups[:high] if group not in skipped), *skipped]
    low, high = bisect(outcome_of_first, low, high)
    last, changes = groups[low], changes_with(groups[:high])
    if high - low > 1 or last in skipped:
        return Cause(groups[low:high], changes, is_among=high - low > 1)
    # It is harmless alone, so it has a partner among the earlier groups, unless a trial was a fluke.
    if trial(changes, expect="bad") == "skip":
        return Cause(groups[:high], changes, is_among=True)
    earlier = [group for group in groups[:low] if not group.needs <= last.needs]
    partner = find_cause(earlier, trial, changes_with([last]))
    return partner._replace(groups=[*partner.groups, last])
