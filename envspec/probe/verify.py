"""The probe's `verify`: observe, then judge, then report once."""

import os
import time
from contextlib import closing
from functools import partial
from typing import Optional, Sequence

from ..core.errors import InvalidInput, did_you_mean
from ..core.findings import EXIT_CODES, Evidence, Finding, NotChecked, Verdict
from ..core.report import PlainReport
from . import baseline as baselines
from .baseline import Baseline
from .catalogue import TESTS
from .judge import judge
from .judge.conditions import record_baseline
from .judge.repeats import choose_repeats
from .observation import Observation
from .observe.session import Session
from .observe.team import LeaderLost, Team, find_place, join
from .options import Options
from .plan import Plan
from .records import to_json
from .report import print_report, progress, silence_progress
from .turns import Host, Turn

# `envspec verify` prints the report only after its probe has ended.
_HOST_SECONDS = 5
_ROUNDS_BETWEEN_MESSAGES = 5


def verify(options: Options, plan: Plan) -> int:
    """Run this rank's part of the tests, print the report, and return the exit code."""
    _refuse_unknown_tests(options, plan)
    host = Host() if options.attached else None
    if host and options.paired:
        Session(options, plan, Team()).observe(partial(_take_turns, host=host, plan=plan))
        return 0
    baseline = baselines.load(options.baseline) if options.baseline else None
    place = find_place(os.environ)
    if place and place.rank > 0:
        silence_progress()
    elif options.save_baseline and not options.plan:  # with --plan, `envspec verify` writes the file
        baselines.refuse_to_overwrite(options.save_baseline)
    try:
        with closing(join(place, options.timeout)) as team:
            return _verify_in_team(team, options, plan, baseline)
    except LeaderLost as lost:
        fix = "read rank 0's log, and let the ranks reach that port"
        failure = Finding("job-failed", "error", str(lost), fix)
        report = PlainReport("verify", summary="rank 0 is missing", findings=(failure,))
        return print_report(plan.apply_to(report), options.format)


def _take_turns(observation: Observation, host: Host, plan: Plan) -> Sequence[str]:
    """As one side of a paired run, report to the host until it names what to measure next."""
    silence_progress()  # the host tells of the later pairs
    turn = Turn()
    while not turn.measure:
        samples = to_json(record_baseline(observation, plan))
        report = judge(observation, plan, turn.against)
        print_report(report._replace(extra={"new_baseline": samples}), "json")
        turn = host.next_turn()
    return turn.measure


def _verify_in_team(team: Team, options: Options, plan: Plan, baseline: Optional[Baseline]) -> int:
    """Run the tests on every rank. Rank 0 then judges, reports, and sends its verdict to the others."""

    def repeats(observation: Observation) -> Sequence[str]:
        names = choose_repeats(observation, plan, baseline, bool(options.save_baseline), options.patience)
        if names and observation.rounds % _ROUNDS_BETWEEN_MESSAGES == 1:
            progress(f"measuring {', '.join(names)} again, to be sure (round {observation.rounds + 1})")
        return names

    observation = Session(options, plan, team).observe(repeats)
    if team.rank > 0:
        return _follow_leader(team, options, plan)
    report = judge(observation, plan, baseline)
    if options.save_baseline:
        new_baseline = record_baseline(observation, plan)
        report = _save_baseline(report, new_baseline, options.save_baseline, by_host=bool(options.plan))
    code = print_report(report, options.format)
    team.share(report.verdict)
    return code


def _follow_leader(team: Team, options: Options, plan: Plan) -> int:
    """Wait for rank 0's verdict. A launcher stops every rank when one exits, so none may exit sooner."""
    verdict: Verdict = team.share(None)
    if options.plan:  # `envspec verify` started this probe, and needs a report from it
        stub = PlainReport("verify", extra={"verdict": verdict, "rank": team.rank})
        print_report(plan.apply_to(stub), options.format)
        if verdict != "pass":
            time.sleep(_HOST_SECONDS)  # so that rank 0's report is printed before the job is stopped
    return EXIT_CODES[verdict]


def _save_baseline(report: PlainReport, baseline: Baseline, path: str, by_host: bool) -> PlainReport:
    """Save the baseline if the run is fit for it, and add to the report what became of it.

    With `by_host`, the baseline goes into the report instead, for `envspec verify` to write.
    """
    if report.verdict == "fail":
        outcome = "not saved, since the run failed"
    elif any(skipped.id == "noise" for skipped in report.not_checked):
        # A baseline that is renewed on every run would otherwise absorb a slowdown.
        outcome = "not saved, since this run may be slower than the old one"
    elif not report.measurements:
        outcome = "not saved, since nothing was measured"
    elif by_host:
        return report._replace(extra={"new_baseline": to_json(baseline)})
    else:
        try:
            outcome = baselines.save(path, baseline)
        except baselines.NotSaved as reason:
            unsaved = NotChecked("baseline", str(reason), required=True)
            return report._replace(not_checked=(*report.not_checked, unsaved))
    return report._replace(details=(*report.details, Evidence("baseline", outcome)))


def _refuse_unknown_tests(options: Options, plan: Plan) -> None:
    known = [*TESTS, *plan.workload_names]
    for name in options.only:
        if name not in known:
            fix = did_you_mean(name, known) or f"there are {', '.join(known)}"
            raise InvalidInput(f"--only: there is no test or workload {name!r}", fix)
