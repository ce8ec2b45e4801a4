"""The two tests of a mixture: a command's exit status, and the spec's `verify` in turns with GOOD."""

import os
from collections.abc import Sequence

from envspec.bisect.groups import extended_frameworks, is_compiled
from envspec.bisect.mixtures import Ends, Mixture, Place, package, texts_of
from envspec.bisect.running import run_command
from envspec.bisect.trials import Result, Test
from envspec.core.privacy import private_values, redact
from envspec.core.wording import describe_exit
from envspec.knowledge.packages import known_package
from envspec.verify.launch import ProbeLaunch, Progress
from envspec.verify.pairing import PAIRED_SECONDS, compare_in_pairs
from envspec.verify.results import ProbeEnded

SKIP = 125  # as for `git bisect run`


def _launch_in(place: Place, launch: ProbeLaunch) -> ProbeLaunch:
    return launch._replace(image=place.image, python=place.python, env={**launch.env, **place.env})


def verify_test(launch: ProbeLaunch, good: Place, progress: Progress) -> Test:
    def test(mixture: Mixture, place: Place) -> Result:
        old, new = _launch_in(good, launch), _launch_in(place, launch)
        try:
            report = compare_in_pairs(old, new, PAIRED_SECONDS, progress)
        except ProbeEnded as ended:
            return Result("bad", str(ended), ("probe",))
        # A mixture fits neither lock, so its drift is no fault.
        errors = [finding for finding in report.findings if finding.fails and finding.rule != "spec-drift"]
        gaps = [gap for gap in report.not_checked if gap.id == "against"]
        if errors and not gaps:
            return Result("bad", str(errors[0].message), tuple(error.rule for error in errors))
        # Workloads can be compared without a framework.
        excused = ("framework",) if report.measurements else ()
        gaps += [gap for gap in report.not_checked if gap.required and gap.id not in excused]
        return Result("skip", gaps[0].why) if gaps else Result("good")

    return test


def command_test(command: Sequence[str], launch: ProbeLaunch, ends: Ends) -> Test:
    def test(mixture: Mixture, place: Place) -> Result:
        where = _launch_in(place, launch)
        ran = run_command(command, where)
        if ran.exit_code == 0:
            return Result("good")
        remark = f"it {describe_exit(ran.exit_code)}"
        variables = {**os.environ, **texts_of("variable", mixture)}
        output = redact(ran.output.strip(), private_values(variables, command))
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
