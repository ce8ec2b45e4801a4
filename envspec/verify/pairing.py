"""Paired runs: two probes take turns on this machine, so that whatever slows the machine slows both."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from envspec.core.errors import Failed, Unavailable
from envspec.core.findings import Finding, NotChecked
from envspec.model import Report
from envspec.probe.baseline import Baseline
from envspec.probe.catalogue import TESTS
from envspec.probe.intervals import FEWEST_PAIRS, NOISY
from envspec.probe.records import from_json
from envspec.probe.turns import Turn
from envspec.verify.launch import ProbeLaunch, Progress, RunningProbe, start_here
from envspec.verify.results import ProbeEnded, read_report

PAIRED_SECONDS, QUICK_PAIRED_SECONDS = 600, 60
_MOST_PAIRS = 500
_SILENCE_SECONDS = 10
# The old side is held to neither the spec's versions nor its floors.
_NO_FAULT_OF_THE_OLD = ("spec-drift", "throughput-low")


def start_probe(launch: ProbeLaunch, progress: Progress) -> AbstractContextManager[RunningProbe]:
    if launch.image is None:
        return start_here(launch)
    from envspec.verify.container import start_in_image  # late, since Docker's client is slow to load

    return start_in_image(launch.image, launch, progress)


def compare_in_pairs(old: ProbeLaunch, new: ProbeLaunch, seconds: float, progress: Progress) -> Report:
    """Verify `new`, and measure it in turns with `old` until each result is clear or `seconds` have passed.

    The report is the new side's. What went wrong on the old side is not checked, with the id `against`.
    """
    with ExitStack() as running:
        with _blaming_the_old_side():
            old_probe = running.enter_context(_start_side("old", old, progress))
        new_probe = running.enter_context(_start_side("new", new, progress))
        _add_pairs(old_probe, new_probe, seconds, progress)
    return _with_old_side(read_report(new_probe.report), read_report(old_probe.report), old)


def _with_old_side(report: Report, of_old: Report, old: ProbeLaunch) -> Report:
    """Name the old side in the report. Its errors take the place of the gaps that they left."""
    not_checked = report.not_checked
    errors = [each for each in of_old.findings if each.fails and each.rule not in _NO_FAULT_OF_THE_OLD]
    if errors:
        is_required = any(gap.required for gap in not_checked if gap.id == "baseline")
        faults = [NotChecked("against", _describe_old_error(error), is_required) for error in errors]
        not_checked = (*faults, *(gap for gap in not_checked if gap.id != "baseline"))
    name = old.image or old.python
    return replace(
        report,
        summary=f"{report.summary}, in turns with {name}",
        not_checked=not_checked,
        extra={"against": {"subject": name, "digest": of_old.digest}},
    )


def _describe_old_error(error: Finding) -> str:
    output = [row.text for row in error.evidence if row.label == "output"]
    return "\n".join([f"on the old side, {error.message}", *output])


@contextmanager
def _start_side(side: str, launch: ProbeLaunch, progress: Progress) -> Iterator[RunningProbe]:
    """Start a probe, which runs all its tests once. That is its half of the first pair."""
    progress(f"starting the {side} side")
    with start_probe(launch._replace(flags=(*launch.flags, "--paired")), progress) as probe:
        if probe.report["verdict"] == "invalid":
            raise Failed(*read_report(probe.report).findings)
        yield probe


@contextmanager
def _blaming_the_old_side() -> Iterator[None]:
    """Make the run undecided if a probe dies in the block, since that shows nothing of the new side."""
    try:
        yield
    except ProbeEnded as ended:
        raise Unavailable("against", f"on the old side, {ended}") from None


def _add_pairs(old: RunningProbe, new: RunningProbe, seconds: float, progress: Progress) -> None:
    """Measure whatever is in doubt on both sides, until nothing is or the time is up."""
    started, announced_at = time.monotonic(), -math.inf
    for pairs in itertools.count(1):
        # There is a verdict only when each side has gone first as often as the other.
        is_balanced = pairs % 2 == 0
        if is_balanced or pairs == 1:
            doubts = _judge(old, new)
        is_out_of_time = pairs >= FEWEST_PAIRS and time.monotonic() - started > seconds
        if not doubts or (is_balanced and is_out_of_time) or pairs == _MOST_PAIRS:
            return
        if time.monotonic() - announced_at > _SILENCE_SECONDS:
            progress(f"measuring {', '.join(doubts)} on both sides in turn (pair {pairs + 1})")
            announced_at = time.monotonic()
        for turn in _plan_turns(doubts):
            if not is_balanced:
                new.take(turn)
            with _blaming_the_old_side():
                old.take(turn)
            if is_balanced:
                new.take(turn)


def _judge(old: RunningProbe, new: RunningProbe) -> list[str]:
    """Have the new side judge all the pairs so far, and name the measurements that more pairs may settle."""
    baseline = from_json(Baseline, old.report["new_baseline"])
    new.take(Turn(against=baseline))
    old_runs = {stored.name: len(stored.samples) for stored in baseline.measurements}
    doubts = []
    for measurement in new.report["measurements"]:
        is_noisy = "loss" in measurement and measurement["loss"]["outcome"] == NOISY
        if is_noisy and len(measurement["samples"]) == old_runs[measurement["name"]]:
            doubts.append(measurement["name"])
    return doubts


def _plan_turns(names: Sequence[str]) -> list[Turn]:
    """Give each workload its own turn, to run next to its partner. Built-in tests share an import."""
    built_in = [name for name in names if name in TESTS]
    turns = [Turn([name]) for name in names if name not in TESTS]
    return [Turn(built_in), *turns] if built_in else turns
