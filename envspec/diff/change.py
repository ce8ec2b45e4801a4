"""One difference between two subjects, its place among the others, and how a report words them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from itertools import groupby
from typing import NamedTuple

from envspec.core.findings import Evidence
from envspec.core.versions import numbers
from envspec.core.wording import name_some, plural
from envspec.subjects.listings import Item, Listing

_MAX_NAMED = 8
_MAX_VALUE = 200
_MAX_VERSION = 100  # characters that are parsed
_CHARACTERS_BEFORE = 30


class Rank(IntEnum):
    """By likely effect on speed or correctness. All that come before OTHER are suspects."""

    BROKEN = auto()  # work can no longer reach the GPU
    HARMFUL = auto()  # a setting that is documented to be slow
    FRAMEWORK = auto()
    CORE_LIBRARY = auto()  # CUDA, cuDNN and NCCL
    NCCL_PLUGIN = auto()
    NCCL_SETTING = auto()
    GPU_CODE = auto()
    RDMA = auto()
    MPI = auto()
    GPU_SETTING = auto()
    THREADS = auto()
    PRELOAD = auto()
    GPU_LIBRARY = auto()
    GPU_PACKAGE = auto()
    MATHS = auto()
    LAUNCH = auto()
    SYSTEM = auto()
    OTHER = auto()
    VARIABLE = auto()
    PACKAGE = auto()


class Change(NamedTuple):
    rank: Rank
    name: str
    before: str | None  # None is absent, never unknown
    after: str | None
    why: str

    @property
    def suspect(self) -> bool:
        return self.rank < Rank.OTHER


class ItemPair(NamedTuple):
    """One name in two listings. None is known to be absent."""

    name: str
    old: Item | None
    new: Item | None

    @property
    def items(self) -> list[Item]:
        """The new item and then the old item, leaving out a side that lacks it."""
        return [item for item in (self.new, self.old) if item]

    def change(self, rank: Rank, why: str) -> Change:
        """This pair as a Change. Two items with the same text are told apart by their details."""
        before, after = (item.text if item else None for item in (self.old, self.new))
        if self.old and self.new and before == after:
            before, after = self.old.text_with_detail, self.new.text_with_detail
        return Change(rank, self.name, before=before, after=after, why=why)


def differing(old: Listing, new: Listing) -> Iterator[ItemPair]:
    """The items that differ or that one side lacks, by name. What either side cannot know is left out."""
    unknown = {*old.cannot_answer(new), *new.cannot_answer(old)}
    for name in sorted({*old.items, *new.items} - unknown):
        before, after = old.items.get(name), new.items.get(name)
        if before is None or after is None or before.text != after.text or before.is_other_file_than(after):
            yield ItemPair(name, before, after)


def change_summary(changes: Sequence[Change]) -> str:
    if not changes:
        return "no change in what was compared"
    suspects = sum(change.suspect for change in changes)
    summary = plural(suspects, "suspect", commas=True) if suspects else "no suspect"
    if others := len(changes) - suspects:
        summary += f", {plural(others, 'other change', commas=True)}"
    return summary


def change_rows(changes: Sequence[Change]) -> Iterator[Evidence]:
    """The text report's rows: each suspect with its reason, and then the other changes in brief."""
    suspects = [change for change in changes if change.suspect]
    first = 1
    for why, group in groupby(suspects, lambda change: change.why):  # Neighbours with one reason share a row.
        lines = [describe_change(change) for change in group]
        last = first + len(lines) - 1
        label = f"suspect {first}" if first == last else f"suspects {first}-{last}"
        yield Evidence(label, "\n".join([*lines, f"why: {why}"]))
        first = last + 1
    for label, rank in (("other", Rank.OTHER), ("variables", Rank.VARIABLE)):
        if names := [change.name for change in changes if change.rank == rank]:
            yield Evidence(label, name_some(names))
    if packages := [change for change in changes if change.rank == Rank.PACKAGE]:
        directions = Counter(map(_direction, packages))
        counts = ", ".join(f"{count:,} {direction}" for direction, count in sorted(directions.items()))
        if len(packages) > _MAX_NAMED:
            yield Evidence("packages", f"{counts}: {name_some([change.name for change in packages])}")
        else:
            yield Evidence("packages", "\n".join([f"{counts}:", *map(describe_change, packages)]))
    if len(suspects) < len(changes):
        yield Evidence("in full", "--format json or html has every change")


def describe_change(change: Change) -> str:
    """Word a change as "NAME: BEFORE -> AFTER", with long values shortened."""
    before, after = change.before, change.after
    if before and after and max(len(before), len(after)) > _MAX_VALUE:
        # Long values are shown from just before their first difference.
        start = len(os.path.commonprefix([before, after])) - _CHARACTERS_BEFORE  # noqa: RUF071
        if start > 0:
            before, after = f"...{before[start:]}", f"...{after[start:]}"
    return f"{change.name}: {_shown_value(before)} -> {_shown_value(after)}"


def _shown_value(text: str | None) -> str:
    if text is None:
        return "none"
    if len(text) > _MAX_VALUE:
        return f"{text[:_MAX_VALUE]}..."
    return text or '""'


def _direction(change: Change) -> str:
    """Say whether a package was added, removed, upgraded, downgraded or otherwise changed."""
    if change.before is None:
        return "added"
    if change.after is None:
        return "removed"
    old, new = _sortable(change.before), _sortable(change.after)
    if old == new or not old or not new:
        return "changed"
    return "upgraded" if new > old else "downgraded"


def _sortable(version: str) -> tuple[int, ...]:
    """A version's numbers, after dpkg's epoch, which outranks them: 1:2.3 is newer than 9.0."""
    epoch, _, rest = version.rpartition(":")
    release = numbers(rest[:_MAX_VERSION])
    return (*(numbers(epoch[:_MAX_VERSION]) or (0,)), *release) if release else ()
