"""From an observation and a plan to a report. It runs nothing, so recorded observations can test it."""

from typing import Optional, Sequence

from ...core.findings import Finding, NotChecked, evidence_of
from ...core.report import PlainReport
from ...core.wording import plural
from ..baseline import Baseline
from ..catalogue import PACKAGE_TESTS
from ..observation import OPEN, Observation, RankObservation
from ..plan import Plan
from . import collectives, coverage, devices, failures, packages, regression, resources, sheets, speed, stack
from .comparison import Comparison
from .measurements import summarise_runs
from .results import Results, merge_ranks


def judge(observation: Observation, plan: Plan, baseline: Optional[Baseline] = None) -> PlainReport:
    measurements = summarise_runs(observation, plan)
    by_rank = {rank.label: _check_rank(rank, observation, plan) for rank in observation.ranks}
    results = [*plan.findings, *merge_ranks(by_rank)]
    reported_errors = {result.rule for result in results if isinstance(result, Finding) and result.fails}
    results += failures.check(observation, plan, reported_errors)
    results += speed.check(observation, plan, measurements)
    results += collectives.check(observation, measurements)
    results += coverage.check(observation, plan, measurements)
    if baseline:
        comparison = Comparison(observation, plan, measurements, baseline)
        results += regression.check(comparison)
        shown, pictures = regression.beside_baseline(comparison), list(regression.details(comparison))
    else:
        shown, pictures = [measured.as_reported() for measured in measurements], []

    generic_note = None if plan.expect else "generic, with no spec"
    details = evidence_of(
        ("plan", "the image's own" if plan.embedded else generic_note),
        *stack.details(observation.first),
        *packages.details(observation.first),
        *devices.details(observation),
        *speed.details(observation),
        *collectives.details(observation),
        *pictures,
    )
    # Opening a device is a run, but no test.
    tested = any(run.test != OPEN and run.status not in ("skipped", "untried") for run in observation.runs())
    report = PlainReport(
        command="verify",
        subject=plan.subject or plan.name or observation.first.python.path,
        digest=plan.digest,
        device=observation.device if tested else None,
        summary=_summarise(observation, tested),
        findings=tuple(result for result in results if isinstance(result, Finding)),
        not_checked=tuple(result for result in results if isinstance(result, NotChecked)),
        stack=stack.as_reported(observation.first, plan),
        details=details,
        measurements=tuple(shown),
    )
    return plan.apply_to(report, devices.possible_targets(observation, plan))


def _check_rank(rank: RankObservation, observation: Observation, plan: Plan) -> Results:
    yield from stack.check(rank, observation, plan)
    yield from packages.check(rank, observation, plan)
    yield from devices.check(rank, observation, plan)
    yield from sheets.check_nvlinks(rank, plan)
    yield from resources.check(rank, observation)


def _summarise(observation: Observation, tested: bool) -> str:
    """Write the report's one-line summary: what was tested, and on what."""
    loaded, gpu_packages = observation.first.stack, observation.first.gpu_packages
    titles = [loaded.title] if loaded.imported else []
    if not tested:
        titles += [each.package.title for each in gpu_packages if each.imported]
        return f"no test ran; {_with_verb(titles)} only imported" if titles else "no test ran"
    ran = {run.test for run in observation.runs() if run.status not in ("skipped", "untried")}
    modules = {test.module for name, test in PACKAGE_TESTS.items() if name in ran}
    titles += [each.package.title for each in gpu_packages if each.package.module in modules]
    subject = _with_verb(titles) if titles else "the workloads were"
    where = plural(len(observation.gpus), "GPU")
    if observation.device == "cpu":
        where = "the CPU only, and on no GPU"
    if observation.size > 1:
        where += f", by {len(observation.ranks)} ranks"
    return f"{subject} tested on {where}"


def _with_verb(titles: Sequence[str]) -> str:
    """Join the titles, and add the verb that agrees: `A was`, or `A, B and C were`."""
    if len(titles) == 1:
        return f"{titles[0]} was"
    return f"{', '.join(titles[:-1])} and {titles[-1]} were"
