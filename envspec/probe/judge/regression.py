"""The findings that follow from a comparison with a baseline, which was stored or was measured in turns."""

from statistics import median
from typing import Iterator, List, Mapping, Sequence, Tuple

from ...core.findings import Evidence, Finding, Measurement, NotChecked
from ...core.wording import join_present, plural
from ..baseline import Conditions
from ..catalogue import TESTS
from ..intervals import CONFIDENCE, FEWEST_PAIRS, NOISY, PASSED, REGRESSED
from .comparison import Compared, Comparison
from .conditions import describe_stack, hardware_of
from .pairs import draw_pairs, list_pairs
from .results import Details, Results, group_by

_MOST_SUSPECTS = 12


def check(comparison: Comparison) -> Results:
    """Report what regressed, what is too noisy to tell, and what only one of the two sides measured."""
    baseline, hardware = comparison.baseline, hardware_of(comparison.observation)
    other = _name_other_side(comparison)
    if hardware != baseline.hardware:
        why = f"{other}: it is from {baseline.hardware.describe()}, and this is {hardware.describe()}"
        yield NotChecked("baseline", why, required=True)
        return
    slower = [compared for compared in comparison.judged if compared.outcome == REGRESSED]
    if slower:
        yield _report_regression(sorted(slower, key=lambda compared: -compared.loss.estimate), comparison)
    for compared in comparison.judged:
        if compared.outcome == NOISY:
            why = "; ".join(_explain_noise(compared, comparison))
            yield NotChecked("noise", f"{compared.now.name} against {other}: {why}", required=True)
    stored_names = {stored.name for stored in baseline.measurements}
    new = [measured for measured in comparison.measurements if measured.name not in stored_names]
    gaps = list(_check_missing_from_run(comparison))
    if new:
        why = f"{', '.join(now.name for now in new)} against {other}, which has no such measurement"
        gaps.insert(0, NotChecked("baseline", why, required=any(now.workload for now in new)))
    if not comparison.judged and not any(gap.required for gap in gaps):
        yield NotChecked("baseline", f"{other}: it has nothing that this run measured alike", required=True)
    yield from gaps


def _name_other_side(comparison: Comparison) -> str:
    return "the old side" if comparison.observation.paired else "the baseline"


def beside_baseline(comparison: Comparison) -> List[Measurement]:
    """Give the report's measurements, each with its baseline and its interval where it has them."""
    reported = {measured.name: measured.as_reported() for measured in comparison.measurements}
    judged = {compared.now.name: compared for compared in comparison.judged}
    for name, stored in comparison.counterparts.items():
        extra = {**reported[name].extra, "spread": None}
        compared = judged.get(name)
        if compared:
            extra["spread"] = (compared.loss.high - compared.loss.low) / 2
            extra["loss"] = {**compared.loss._asdict(), "limit": compared.limit, "outcome": compared.outcome}
        if compared and comparison.observation.paired:
            extra["pairs"] = list_pairs(compared)
            pairs = plural(len(stored.samples), "pair")
            counted = f"{_describe_loss(compared.loss.estimate)} by the ratios of {pairs}"
            extra["remark"] = join_present("; ", counted, compared.now.remark)
        if not compared and "same_as" not in extra:
            extra["remark"] = join_present("; ", "not judged", str(extra["remark"]))
        reported[name] = reported[name]._replace(baseline=median(stored.samples), extra=extra)
    return list(reported.values())


def details(comparison: Comparison) -> Details:
    """Draw the pairs of each workload, and of each built-in test that did not pass."""
    drawn = [each for each in comparison.judged if each.now.workload or each.outcome != PASSED]
    if drawn and comparison.observation.paired:
        lines = [f"{draw_pairs(compared)}  {compared.now.name}" for compared in drawn]
        yield "pairs", "\n".join([*lines, "o is a pair, a digit several, | no change, and : the limit"])


def _describe_loss(share: float) -> str:
    return f"{abs(share):.0%} {'worse' if share > 0 else 'better'}"


def _describe_interval(compared: Compared) -> str:
    estimate, low, high = map(_describe_loss, compared.loss)
    return f"{estimate} (limit {compared.limit:.0%}; {CONFIDENCE:.0%} interval {low} to {high})"


def _explain_noise(compared: Compared, comparison: Comparison) -> Iterator[str]:
    """Say why there is no verdict, and what would give one."""
    old_runs, new_runs = len(compared.before.samples), len(compared.now.samples)
    if not comparison.observation.paired:
        yield f"too noisy to tell, at {_describe_interval(compared)}"
        yield from _describe_cpu(compared)
        yield "`verify --against` cancels the machine's noise"
    elif old_runs == new_runs >= FEWEST_PAIRS:
        yield f"too noisy to tell after {new_runs} pairs, at {_describe_interval(compared)}"
        yield "a longer --max-time, or a workload that measures for longer, narrows that"
    else:
        yield f"too few pairs, since a run failed ({old_runs} old and {new_runs} new succeeded)"


def _describe_cpu(compared: Compared) -> Iterator[str]:
    """Say how the CPU's own speed changed, if it is enough to show in one decimal."""
    factor = max(compared.slowdown, 1 / compared.slowdown)
    if factor > 1.05:
        direction = "slower" if compared.slowdown > 1 else "faster"
        yield f"the CPU itself was {factor:.1f} times {direction} than for the baseline"


def _report_regression(slower: List[Compared], comparison: Comparison) -> Finding:
    """Make one finding of all that regressed. The worst comes first."""
    # A baseline that was saved in parts has measurements from several stacks.
    origins = [comparison.baseline.conditions_of(compared.before) for compared in slower]
    evidence = []
    for compared in slower:
        now, before = map(compared.now.with_unit, (compared.now.value, median(compared.before.samples)))
        evidence.append(Evidence(compared.now.name, f"{now}, was {before}: {_describe_interval(compared)}"))
    for suspect in _list_suspects(origins, describe_stack(comparison.observation, comparison.plan)):
        evidence.append(Evidence("suspect", suspect))
    evidence += [Evidence("host", text) for text in _describe_cpu(slower[0])]
    for digest in dict.fromkeys(origin.digest for origin in origins):
        if digest and digest != comparison.plan.digest:
            evidence.append(Evidence("baseline", f"from the image {digest}"))
    other = "the old side" if comparison.observation.paired else "its baseline"
    message = f"{slower[0].now.name} is {slower[0].loss.estimate:.0%} worse than {other}"
    if len(slower) > 1:
        message += f", and {len(slower) - 1} more fell too"
    fix = "find the change with `envspec bisect`, and undo it"
    return Finding("throughput-regression", "error", message, fix, evidence=tuple(evidence))


def _list_suspects(origins: Sequence[Conditions], stack: Mapping[str, str]) -> List[str]:
    """List what changed from the baseline's stacks to this run's, as a few lines of evidence."""
    changes = [change for origin in origins for change in _list_changes(origin.stack, stack)]
    suspects = list(dict.fromkeys(changes))
    if not suspects:
        return ["none in the stack; look at the code, the data and the host"]
    unlisted = len(suspects) - _MOST_SUSPECTS
    if unlisted > 0:
        return [*suspects[:_MOST_SUSPECTS], f"and {unlisted} more changes, which `envspec diff` ranks"]
    return suspects


def _list_changes(before: Mapping[str, str], after: Mapping[str, str]) -> List[str]:
    """Describe each change, in the stack's order but with the many libraries and packages last."""
    labels = list(dict.fromkeys([*after, *before]))
    labels.sort(key=lambda label: label.startswith(("lib", "package ")))
    changed = [label for label in labels if before.get(label) != after.get(label)]
    return [f"{label}: {before.get(label, 'none')} -> {after.get(label, 'none')}" for label in changed]


def _check_missing_from_run(comparison: Comparison) -> Iterator[NotChecked]:
    """Report as not checked each measurement of the baseline that has no counterpart in this run.

    Each keeps the run from passing, unless --only or --quick left it out.
    """
    observation, baseline, counterparts = comparison.observation, comparison.baseline, comparison.counterparts
    measured_names = {measured.name for measured in comparison.measurements}

    def find_reason(name: str) -> Tuple[str, bool]:
        """Say why it was not compared, and whether that keeps the run from passing."""
        if name in measured_names:
            return "this run measured with another size, unit or direction", True
        if name in observation.tests:
            return "this run could not measure", True
        if name in TESTS or observation.only:
            return "--only or --quick left out", False
        return "this run's spec lacks: give a spec that has it", True

    uncompared = [stored.name for stored in baseline.measurements if stored.name not in counterparts]
    for (reason, required), names in group_by(uncompared, find_reason).items():
        why = f"{_name_other_side(comparison)}'s {', '.join(names)}, which {reason}"
        yield NotChecked("baseline", why, required)
