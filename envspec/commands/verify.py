"""`envspec verify`"""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from envspec.build.freshness import fitting_lock
from envspec.core.errors import EnvspecError, InvalidInput
from envspec.core.findings import Evidence, Json, NotChecked, Verdict
from envspec.model import Report
from envspec.probe import baseline as baselines
from envspec.probe.observe.team import find_place
from envspec.probe.records import from_json
from envspec.rules.waivers import with_waiver_notes
from envspec.spec.load import SpecFile, load_spec
from envspec.verify.generic import generic_plan
from envspec.verify.launch import ProbeLaunch, Progress, image_name
from envspec.verify.pairing import PAIRED_SECONDS, QUICK_PAIRED_SECONDS, compare_in_pairs, start_probe
from envspec.verify.plan import spec_plan
from envspec.verify.results import read_report, regressed_names
from envspec.verify.workloads import refuse_shared_python, with_surroundings

_REGRESSION = "throughput-regression"
# An index, a MIG instance such as 0:1, or a UUID.
_ONE_GPU = r"\d+(:\d+)?|(GPU|MIG)-[\w/-]+"


class ReportedElsewhere(Exception):
    """This process is one rank of a launcher's job, and rank 0 has the report."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


def verify(
    spec: Path | None = None,
    *,
    image: str | None = None,
    against: str | None = None,
    device: str = "cuda",
    gpus: str | None = None,
    python: str | None = None,
    quick: bool = False,
    only: Sequence[str] = (),
    timeout: float | None = None,
    max_time: float | None = None,
    baseline: Path | None = None,
    save_baseline: Path | None = None,
    progress: Progress = lambda message: None,
) -> Report:
    """Run the probe in `image`, or else on this machine, and return its report.

    `against` is another image, or else another Python, to measure in turns with it.
    """
    _refuse_bad_gpus_flag(gpus, image, device)
    if against is not None:
        _refuse_bad_against_flag(image, has_baseline=bool(baseline or save_baseline))
    spec_file = load_spec(spec) if spec else None
    if baseline:
        baselines.load(str(baseline))  # only to refuse a bad file before the run
    if save_baseline:
        baselines.refuse_to_overwrite(str(save_baseline))
    values = {"device": device, "timeout": timeout, "max-time": max_time, "save-baseline": save_baseline}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    if quick:
        flags.append("--quick")
    flags += [f"--only={name}" for name in only]
    launch = plan_launch(spec_file, image, only)._replace(
        flags=tuple(flags),
        python=python,
        gpus=(gpus or "all") if device == "cuda" else None,
        baseline=baseline,
    )
    if against is None:
        report = _run_once(launch, save_baseline, progress)
    else:
        old = launch._replace(image=against) if image else launch._replace(python=against)
        if not image:
            refuse_shared_python(old, launch, only)
        seconds = max_time or (QUICK_PAIRED_SECONDS if quick else PAIRED_SECONDS)
        report = _with_suspects(compare_in_pairs(old, launch, seconds, progress), old, launch, progress)
        if image:
            report = _with_bisect_command(report, [against, image], spec, device)
    if spec_file:
        # A partial run cannot tell that a waiver is unused. An empty `source` turns that note off.
        is_partial = device != "cuda" or quick or bool(only)
        report = with_waiver_notes(report, spec_file, source="" if is_partial else "verify")
    return report


def plan_launch(spec_file: SpecFile | None, image: str | None, only: Sequence[str] = ()) -> ProbeLaunch:
    """Say what the probe is to expect in `image`, or else on this machine, and what its workloads need."""
    if spec_file is None:
        return ProbeLaunch(generic_plan(), image=image)
    lock, stale_lock_findings = fitting_lock(spec_file)
    findings = [finding._replace(evidence=(), location=None, targets=()) for finding in stale_lock_findings]
    plan = spec_plan(spec_file, lock)._replace(findings=findings, subject=spec_file.subject)
    return with_surroundings(ProbeLaunch(plan, image=image), spec_file, only)


def _run_once(launch: ProbeLaunch, save_baseline: Path | None, progress: Progress) -> Report:
    with start_probe(launch, progress) as probe:
        probe.finish()
    printed = probe.report
    if printed.get("rank"):  # any rank but 0 of a launcher's job
        raise ReportedElsewhere(printed["verdict"])
    report = read_report(printed)
    if "new_baseline" in printed:
        return _save_baseline(report, str(save_baseline), printed["new_baseline"])
    return report


def _with_suspects(report: Report, old: ProbeLaunch, new: ProbeLaunch, progress: Progress) -> Report:
    """Put `diff`'s suspects beside a regression. The probe's own list stays where `diff` has none."""
    regression = next((each for each in report.findings if each.rule == _REGRESSION), None)
    names = [f"docker-daemon:{image_name(side.image)}" if side.image else side.python for side in (old, new)]
    if not (regression and names[0] and names[1]):
        return report
    # These are slow to import, and only a regression needs them.
    from envspec.commands.diff import diff
    from envspec.subjects.subject import ReadOptions

    progress("reading both sides, to rank what changed")
    try:
        changes = diff(names[0], names[1], {}, ReadOptions(offline=True))
    except EnvspecError:  # as for a Python that is no environment
        return report
    if not changes.details:
        return report
    measured = [row for row in regression.evidence if row.label != "suspect"]
    # The last row points to diff's own JSON.
    suspects = [row for row in changes.details if row.label != "in full"]
    return _amend_regression(report, evidence=(*measured, *suspects))


def _with_bisect_command(report: Report, images: Sequence[str], spec: Path | None, device: str) -> Report:
    """Make a regression's fix the command that finds its cause."""
    words = ["envspec", "bisect", *images]
    if spec:
        words += ["--spec", str(spec)]
    for name in regressed_names(report):
        words += ["--only", name]
    if device != "cuda":
        words += ["--device", device]
    return _amend_regression(report, fix=f"find the change with `{shlex.join(words)}`")


def _amend_regression(report: Report, **fields: Any) -> Report:
    findings = [each._replace(**fields) if each.rule == _REGRESSION else each for each in report.findings]
    return replace(report, findings=tuple(findings))


def _save_baseline(report: Report, path: str, baseline: Json) -> Report:
    """Save the baseline that the probe printed, since it may be in a container, and report the outcome."""
    try:
        outcome = baselines.save(path, from_json(baselines.Baseline, baseline))
    except baselines.NotSaved as reason:
        unsaved = NotChecked("baseline", str(reason), required=True)
        return replace(report, not_checked=(*report.not_checked, unsaved))
    return replace(report, details=(*report.details, Evidence("baseline", outcome)))


def _refuse_bad_gpus_flag(gpus: str | None, image: str | None, device: str) -> None:
    if gpus is None:
        return
    if image is None or device != "cuda":
        raise InvalidInput("--gpus chooses the GPUs of an --image", fix="in place, set CUDA_VISIBLE_DEVICES")
    if gpus != "all" and not all(re.fullmatch(_ONE_GPU, gpu) for gpu in gpus.split(",")):
        raise InvalidInput(f"--gpus: {gpus!r} is not a list of GPUs", fix="write indices or UUIDs, like 0,1")


def _refuse_bad_against_flag(image: str | None, has_baseline: bool) -> None:
    if has_baseline:
        fix = "leave out --baseline and --save-baseline"
        raise InvalidInput("--against measures both sides now, and uses no stored baseline", fix)
    if image is None and find_place(os.environ):
        raise InvalidInput("--against cannot run under a launcher such as torchrun", "run it alone")
