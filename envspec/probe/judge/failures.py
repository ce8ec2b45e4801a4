"""Runs that crashed, hung, gave a wrong result or ran in the wrong place, and what their output says."""

import math
import os
import signal
from typing import Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from ...core.findings import Evidence, Finding, evidence_of
from ...core.logs import explain_text
from ...core.privacy import private_values, redact
from ..catalogue import GROUP_TESTS, TESTS
from ..observation import OPEN, Observation, Run
from ..plan import Plan
from .results import Results, group_by

_TAIL_LINES, _TAIL_CHARACTERS = 15, 2000
_MOST_PLACES = 8
# As Python reports it, and as a shell does.
_KILLED_CODES = (-signal.SIGKILL, 128 + signal.SIGKILL)
# These rules are worth reporting even from the output of a run that went well.
_SURVIVABLE = ("ptx-jit", "cpu-fallback", "library-missing", "toolchain-missing", "known-issue", "host-fault")


def check(observation: Observation, plan: Plan, reported: Set[str]) -> Results:
    """Report the runs that went wrong, and the causes that their output shows.

    A cause is left out if its rule is among those already `reported` from better evidence.
    """
    runs = [*_failed_imports(observation), *observation.runs()]
    # Tests and workloads inherit this process's variables, and a workload's command may set more.
    words = [word for workload in plan.workloads for word in workload.command_with_variables]
    private = private_values(os.environ, words)
    yield from _check_missing_ranks(observation)
    yield from _find_causes(runs, observation.device, reported, private)
    for alike in group_by((run for run in runs if run.is_broken), _kind_of_failure).values():
        yield _report_failure(alike, observation.device, private)
    for alike in group_by((run for run in runs if run.is_wrong), lambda run: run.test).values():
        yield _report_wrong_result(alike)
    misplaced = [run for run in runs if run.ran_outside(observation.device)]
    if misplaced:
        tests, places = _list_tests(misplaced), _list_places(misplaced)
        fix = "run `envspec audit` on the image for the likely cause"
        yield Finding(
            "cpu-fallback", "error", f"{tests} ran wholly or partly on the CPU, not on {places}", fix
        )


def _failed_imports(observation: Observation) -> Iterator[Run]:
    """Give each failed import of the framework as a run, so that it is reported like a failed test."""
    for rank in observation.ranks:
        if rank.stack.failure:
            where = rank.label if observation.size > 1 else ""
            yield rank.stack.failure._replace(test=f"importing {rank.stack.title}", where=where)


def _kind_of_failure(run: Run) -> Tuple[str, str]:
    """Give the key by which failures share a finding.

    Built-in tests are grouped by their reason alone. Each workload, and opening a device, stays apart.
    """
    return (run.test if run.workload or run.test == OPEN else ""), run.why


def _list_tests(runs: Iterable[Run]) -> str:
    return ", ".join(dict.fromkeys(run.test for run in runs))


def _list_places(runs: Iterable[Run]) -> str:
    return _abridge(list(dict.fromkeys(run.where for run in runs if run.where)))


def _abridge(places: Sequence[str]) -> str:
    text = ", ".join(places[:_MOST_PLACES])
    if len(places) > _MOST_PLACES:
        text += f" and {len(places) - _MOST_PLACES} more"
    return text


def _on_places(runs: Iterable[Run]) -> str:
    places = _list_places(runs)
    return f" on {places}" if places else ""


def _check_missing_ranks(observation: Observation) -> Results:
    labels = {rank.rank: rank.label for rank in observation.ranks}
    for why, lost in group_by(observation.missing, lambda missing: missing.why).items():
        names = _abridge([labels.get(missing.rank, f"rank {missing.rank}") for missing in lost])
        verb = "is" if len(lost) == 1 else "are"
        message = f"{names} of {observation.size} {verb} missing"
        fix = "read that rank's own log"
        yield Finding("job-failed", "error", message, fix, evidence=evidence_of(("it", why)))


def _report_failure(runs: List[Run], device: str, private: List[str]) -> Finding:
    """Make one finding of runs that failed alike, quoting the first one's output without `private` values."""
    first = runs[0]
    evidence = quote_output(first.output, private)
    why = redact(first.why, private)
    if _refused_to_open(first) and device == "cuda":
        message = f"the framework cannot use {_list_places(runs)}, which the driver shows: it {why}"
        return Finding("cpu-fallback", "error", message, evidence=evidence)
    if first.workload:
        subject = f"the workload {first.test}"
    elif first.test == OPEN:
        subject = "opening the device"
    else:
        subject = _list_tests(runs)
    message = f"{subject}{_on_places(runs)} {why}"
    return Finding("job-failed", "error", message, _choose_fix(first, private), evidence=evidence)


def quote_output(output: str, private: List[str]) -> Tuple[Evidence, ...]:
    """Give the last lines of an output as evidence, without the `private` values."""
    # Mask far more than is shown, so that the final cut cannot leave half of a secret unmasked.
    end = redact(output[-8 * _TAIL_CHARACTERS :], private)
    last_lines = [line for line in end.splitlines() if line.strip()][-_TAIL_LINES:]
    return evidence_of(("output", "\n".join(last_lines)[-_TAIL_CHARACTERS:]))


def _refused_to_open(run: Run) -> bool:
    """Whether the framework raised an error on opening the device, rather than crashing or hanging."""
    return run.test == OPEN and run.status == "failed"


def _choose_fix(run: Run, private: List[str]) -> Optional[str]:
    """Advise on a failed run, by how it ended or else by its output. None if neither suggests anything."""
    if run.status == "timeout":
        if run.workload:
            return "raise its `timeout` if it was only slow"
        if run.test in GROUP_TESTS:
            return "suspect the path between the ranks: a firewall, NCCL_SOCKET_IFNAME, or ACS blocking P2P"
        return "raise --timeout if it was only slow, as it is while the driver compiles PTX"
    if run.exit_code in _KILLED_CODES:
        return "suspect that it ran out of memory: the kernel kills a process that exceeds its limit"
    for fault in explain_text(run.output, private=private).faults:
        if fault.rule == "job-failed":
            return fault.fix
    return None


def _report_wrong_result(runs: List[Run]) -> Finding:
    """Make one finding of the wrong runs of one test, with the largest error among them."""
    test, deviation = runs[0].test, max(run.deviation for run in runs)
    error = f"an error of {deviation:.2g} times the largest value"
    if math.isinf(deviation):
        error = "NaN or infinity"
    message = f"{test} gave a wrong result{_on_places(runs)}"
    fix = "if other GPUs are right, suspect this one; if all are wrong, the libraries"
    evidence = evidence_of(("found", error), ("allowed", f"{TESTS[test].tolerance:g}"))
    return Finding("wrong-result", "error", message, fix, evidence=evidence)


def _find_causes(runs: List[Run], device: str, reported: Set[str], private: List[str]) -> Iterator[Finding]:
    """Read the output for known faults: first of the broken runs, then of those that went well.

    Each rule comes from only one output. A fault that a run survived is at most a warning.
    """
    # A broken run has its own finding: job-failed, or cpu-fallback if the device was refused.
    skipped_rules = reported | {"job-failed"}
    if any(_refused_to_open(run) or run.ran_outside(device) for run in runs):
        skipped_rules.add("cpu-fallback")
    if device == "cpu":
        skipped_rules.add("gpu-not-exposed")  # the probe hid the GPUs itself
    for alike in group_by((run for run in runs if run.is_broken), lambda run: run.why).values():
        faults = [
            fault for fault in _read_faults(alike[0].output, private) if fault.rule not in skipped_rules
        ]
        skipped_rules.update(fault.rule for fault in faults)
        yield from faults
    if device == "cpu":
        return  # every framework complains of the missing GPU there, even in a run that goes well
    for fault in _read_faults("\n".join(run.output for run in runs if run.status == "ok"), private):
        # Only some rules, such as ptx-jit, name a fault that does harm without failing the run.
        if fault.rule in _SURVIVABLE and fault.rule not in skipped_rules:
            yield fault._replace(severity="warning") if fault.severity == "error" else fault


def _read_faults(output: str, private: List[str]) -> Iterator[Finding]:
    """Find the known faults in the output, without line numbers, since nobody has a file of it."""
    for fault in explain_text(output, private=private).faults:
        evidence = tuple(row for row in fault.evidence if row.label != "seen")
        yield fault._replace(evidence=evidence, location=None)
