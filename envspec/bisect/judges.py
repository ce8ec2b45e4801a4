"""The two tests of a mixture: a command's exit status, and the spec's `verify` in turns with GOOD."""

import os
from collections.abc import Sequence
from functools import cache

from envspec.bisect.groups import extended_frameworks, is_compiled
from envspec.bisect.mixtures import Ends, Mixture, Place, package, texts_of
from envspec.bisect.running import CANNOT_START, run_command
from envspec.bisect.trials import Result, Test
from envspec.core.errors import InvalidInput, Unavailable
from envspec.core.privacy import private_values, redact
from envspec.core.wording import describe_exit, figure, join_present
from envspec.knowledge.packages import known_package
from envspec.model import Report
from envspec.verify.launch import ProbeLaunch
from envspec.verify.pairing import PAIRED_SECONDS, compare_in_pairs, start_probe
from envspec.verify.results import ProbeEnded, read_report, regressed_names

SKIP = 125  # as for `git bisect run`
_SHOWN_LINES, _SHOWN_COLUMNS = 3, 300


def _launch_in(place: Place, launch: ProbeLaunch) -> ProbeLaunch:
    return launch._replace(image=place.image, python=place.python, env={**launch.env, **place.env})


def verify_test(launch: ProbeLaunch, good: Place) -> Test:
    old = _launch_in(good, launch)

    @cache
    def is_good_below_a_floor() -> bool:
        with start_probe(old, _say_nothing) as probe:
            probe.finish()
        return any(
            each.fails and each.rule == "throughput-low" for each in read_report(probe.report).findings
        )

    def test(mixture: Mixture, place: Place) -> Result:
        try:
            report = compare_in_pairs(old, _launch_in(place, launch), PAIRED_SECONDS, _say_nothing)
        except ProbeEnded as ended:
            return Result("bad", str(ended), ("probe",))
        except Unavailable as failure:
            if failure.not_checked[0].id != "against":
                raise
            return Result("skip", str(failure))
        # A mixture fits neither lock, so its drift is no fault. Nor is a floor that GOOD misses too.
        errors = [finding for finding in report.findings if finding.fails and finding.rule != "spec-drift"]
        if any(error.rule == "throughput-low" for error in errors) and is_good_below_a_floor():
            errors = [error for error in errors if error.rule != "throughput-low"]
        gaps = [gap for gap in report.not_checked if gap.id == "against"]
        if errors and not gaps:
            failures = [str(error.message) for error in errors if error.rule != "throughput-regression"]
            remark = failures[0] if failures else _against_good(report)
            return Result("bad", remark, (*(error.rule for error in errors), *_failed_tests(report, launch)))
        # Workloads can be compared without a framework.
        excused = ("framework",) if report.measurements else ()
        gaps += [gap for gap in report.not_checked if gap.required and gap.id not in excused]
        return Result("skip", gaps[0].why) if gaps else Result("good", _against_good(report))

    return test


def _say_nothing(message: str) -> None:
    """The steps are the search's progress."""


def _against_good(report: Report) -> str:
    """The measurement that is worst beside GOOD's: "train 41 steps/s, GOOD 60"."""
    compared = [each for each in report.measurements or () if "loss" in each.extra and each.baseline]
    if not compared:
        return ""
    worst = max(compared, key=lambda each: each.extra["loss"]["estimate"])
    return (
        join_present(" ", worst.name, figure(worst.value), worst.unit)
        + f", GOOD {figure(worst.baseline or 0)}"
    )


def _failed_tests(report: Report, launch: ProbeLaunch) -> list[str]:
    """The tests that regressed, and the workloads that gave no measurement."""
    measured = {each.name for each in report.measurements or ()}
    slower = [f"slower {name}" for name in regressed_names(report)]
    return [*slower, *(name for name in launch.plan.workload_names if name not in measured)]


def command_test(command: Sequence[str], launch: ProbeLaunch, ends: Ends) -> Test:
    def test(mixture: Mixture, place: Place) -> Result:
        where = _launch_in(place, launch)
        ran = run_command(command, where)
        if ran.exit_code == 0:
            return Result("good")
        remark = f"it {describe_exit(ran.exit_code)}"
        variables = {**os.environ, **texts_of("variable", mixture)}
        # The output is cut only after it is redacted, since half of a secret would not be recognised.
        lines = redact(ran.output.strip(), private_values(variables, command)).splitlines()
        output = "\n".join(line[-_SHOWN_COLUMNS:] for line in lines[-_SHOWN_LINES:])
        if ran.exit_code == CANNOT_START and mixture == ends.good.mixture:
            raise InvalidInput(f"COMMAND does not start in {ends.good.subject.name}: {output}")
        if ran.exit_code == SKIP:
            return Result("skip", remark, output=output)
        # An exit status does not tell a mixture that cannot load from a bad one, so try its imports.
        imports = f"import {', '.join(['os', *_binary_modules(mixture, ends)])}"
        if place.python and run_command([place.python, "-c", imports], where).exit_code:
            return Result("bad", "its compiled packages do not import", ("import",), output)
        return Result("bad", remark, output=output)

    return test


def _binary_modules(mixture: Mixture, ends: Ends) -> list[str]:
    """The modules that mixing may break: the frameworks, their extensions, and compiled ones that changed."""
    modules, changes = set(), ends.changes
    for end in ends:
        for name, installed in end.packages.items():
            is_changed = is_compiled(installed) and package(name) in changes
            is_at_risk = is_changed or known_package(name).framework or extended_frameworks(installed)
            if is_at_risk and installed.module and end in ends.having(package(name), mixture):
                modules.add(installed.module)
    return sorted(modules)
