"""Stepping a package that fails back to a release that passes, and checking the fix for a pin that fails."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice

from packaging.version import Version

from envspec.build.attempt import Attempt, attempt_lock, located
from envspec.build.demands import distribution_name
from envspec.build.wheels import LockJob
from envspec.core.binaries import cuda_in_name
from envspec.core.errors import Failed, Unavailable
from envspec.core.findings import Evidence, Finding
from envspec.core.versions import numbers
from envspec.knowledge.frameworks import FRAMEWORKS
from envspec.knowledge.packages import known_package
from envspec.knowledge.releases import described_package
from envspec.knowledge.rules import catalogue
from envspec.model import Stack
from envspec.rules import judge
from envspec.rules.resolved import GPU_PACKAGE_RULES
from envspec.solve.changes import pinned
from envspec.solve.declared import outside_cuda_range
from envspec.solve.search import matching_builds, working_releases
from envspec.spec.values import FrameworkRequest

MAX_RELEASES = 80  # of one package, counted back from the one that failed
MAX_TRIALS_OF_ONE = 16
MAX_TRIALS = 48  # for one lock. Each resolves the packages again, and may read a wheel.
# The releases that are tried first, by their distance from the one that failed.
_STRIDES = (0, 1, 2, 4, 7, 11, 17, 26, 39, 58, 79)


class Repair:
    """The search for a lock that passes. `reasons` says what it changed, and why."""

    def __init__(self) -> None:
        self.reasons: list[Evidence] = []
        self._tried: dict[str, list[str]] = {}
        self._trials = 0

    def run(self, job: LockJob) -> Attempt:
        """The first attempt that passes. Or else the last one, with fixes that were checked."""
        attempt = self._mend_all(attempt_lock(job), job)
        error = _first_mendable(attempt)
        if error is None:
            return attempt
        if any(each.rule == "library-missing" for each in attempt.errors):
            # Do not report a library that was only held back in the hope of an older release.
            attempt = attempt_lock(attempt.job._replace(with_own_cuda=frozenset(attempt.packages)))
        fix = self._checked_fix(job, attempt, error)
        findings = []
        for finding in attempt.solution.findings:
            if finding.severity == "error" and finding.about == error.about:
                finding = finding._replace(fix=fix or finding.fix or _last_resort(attempt, finding))
                finding = finding._replace(evidence=(*finding.evidence, *self._what_was_tried()))
                (finding,) = located([finding], job)
            findings.append(finding)
        return attempt._replace(solution=attempt.solution._replace(findings=tuple(findings)))

    def _what_was_tried(self) -> Iterator[Evidence]:
        for name, versions in self._tried.items():
            yield Evidence("tried", f"{name} {', '.join(dict.fromkeys(versions))}")
        if self._trials >= MAX_TRIALS:
            yield Evidence("tried", f"no more, since the search stops after {MAX_TRIALS} trials")

    def _mend_all(self, attempt: Attempt, job: LockJob) -> Attempt:
        """Mend one package after another, until there is no error or one cannot be mended."""
        while error := _first_mendable(attempt):
            mended = self._mend(job, attempt, error)
            if mended is None:
                break
            job, attempt = mended
        return attempt

    def _mend(self, job: LockJob, attempt: Attempt, error: Finding) -> tuple[LockJob, Attempt] | None:
        """Find one change to the job that clears the errors of the package that `error` is about.

        Try dropping its pin from the previous lock, then older releases, then giving it its own CUDA
        libraries. Return the changed job and its attempt, or None.
        """
        culprit = str(error.about)
        if job.previous:  # The earlier lock may hold it back, and a newer release may pass.
            wheels = tuple(wheel for wheel in job.previous.wheels if wheel.name != culprit)
            freed = job._replace(previous=job.previous.model_copy(update={"wheels": wheels}))
            if len(wheels) < len(job.previous.wheels) and (trial := self._try(freed, attempt, culprit)):
                self._note_move(culprit, attempt, trial, error)
                return freed, trial
        for name in _movable(attempt, error):
            if found := self._step_back(job, attempt, name, culprit):
                self._note_move(name, attempt, found[1], error)
                return found
        if error.rule == "library-missing" and culprit not in job.with_own_cuda:
            job = job._replace(with_own_cuda=job.with_own_cuda | {culprit})
            if trial := self._try(job, attempt, culprit):
                return job, trial
        return None

    def _note_move(self, name: str, before: Attempt, after: Attempt, error: Finding) -> None:
        old, new = _version_in(before, name), _version_in(after, name)
        self.reasons.append(Evidence("moved", f"{name} to {new}, since with {old}: {error.message}"))

    def _step_back(
        self, job: LockJob, failed: Attempt, name: str, culprit: str
    ) -> tuple[LockJob, Attempt] | None:
        """Hold one package at the newest older release with which the culprit passes."""
        results: dict[str, tuple[LockJob, Attempt]] = {}

        def passes(version: str) -> bool:
            if self._trials >= MAX_TRIALS:
                return False
            job.progress(f"trying {name} {version}")
            self._tried.setdefault(name, []).append(version)
            held = job._replace(holds={**job.holds, name: version})
            if trial := self._try(held, failed, culprit):
                results[version] = (held, trial)
            return version in results

        newest = first_passing(_older_releases(name, failed), passes)
        return results[newest] if newest else None

    def _try(self, job: LockJob, failed: Attempt, culprit: str) -> Attempt | None:
        """Attempt a changed job. Return None unless it clears the culprit and leaves only mendable errors."""
        if self._trials >= MAX_TRIALS:
            return None
        self._trials += 1
        try:
            trial = attempt_lock(job)
        except Failed:
            return None
        is_better = all(error.about != culprit and _is_mendable(error, trial) for error in trial.errors)
        return trial if is_better and not _passes_vacuously(trial, failed, culprit) else None

    def _checked_fix(self, job: LockJob, attempt: Attempt, error: Finding) -> str | None:
        """Find an edit to the spec's pins with which the lock passes, and word it as advice. None if none.

        First the limits on the suspected packages are lifted, then those on the framework, and then both.
        """
        named = [line.name for line in job.requirements.wanted if line.name and not line.is_local]
        # A package that the spec does not limit is held by one that it does.
        suspects = [error.about] if job.requirements.limits(str(error.about)) else named
        suspects = [name for name in suspects if name not in job.local_versions]  # It has no other release.
        limited = [str(name) for name in suspects if job.requirements.limits(str(name))]
        request = attempt.job.request
        framework = request.framework if request.framework_line else job.spec_file.spec.framework
        # Each option is the packages to free of their limits, and whether to free the framework.
        options: list[tuple[list[str], bool]] = [(limited, False)] if limited else []
        if framework.versions or framework.variant:
            options += [([], True), (limited, True)] if limited else [([], True)]
        for names, frees_framework in options:
            pins = [*names, framework.name] if frees_framework else names
            job.progress(f"looking for a fix, as if the spec did not limit {' or '.join(pins)}")
            freed = job.without_limits(pins if request.framework_line else names)._replace(previous=None)
            if frees_framework:
                freed = freed.with_framework(FrameworkRequest(framework.name))
            if changes := self._changes_that_pass(freed, attempt, names, frees_framework):
                return " and ".join(changes)
        return None

    def _changes_that_pass(
        self, freed: LockJob, failed: Attempt, names: Sequence[str], frees_framework: bool
    ) -> list[str]:
        """Lock `freed`, a job with some limits lifted, and return the edits that would pin its result.

        `names` are the packages that were freed. Return no edits if that job fails too.
        """
        self._trials += 1
        try:
            result = self._mend_all(attempt_lock(freed), freed)
        except (Failed, Unavailable):  # The error stands even if no index answers for another stack.
            return []
        if (
            result.errors
            or result.image is None
            or _passes_vacuously(result, failed, str(failed.errors[0].about))
        ):
            return []
        moved = [name for name in names if name in result.packages]
        moved = [name for name in moved if _version_in(result, name) != _version_in(failed, name)]
        changes = [freed.request.advise_pin(f"{name}=={result.packages[name].version}") for name in moved]
        if frees_framework and result.image.choice:
            changes.append(failed.job.request.advise_framework(pinned(result.image.choice.build)))
        return changes


def _last_resort(attempt: Attempt, error: Finding) -> str:
    """The advice to give when no other release or pin was found to pass."""
    package = attempt.packages.get(error.about or "")
    if package and not package.is_wheel:
        return "use another GPU, or add this one to the architectures that `build_env` or `env` lists"
    return "use another GPU, or build it from source"


def first_passing(versions: Iterator[str], passes: Callable[[str], bool]) -> str | None:
    """The first version that passes, in at most MAX_TRIALS_OF_ONE calls and those of one bisection.

    It strides through the versions, and then bisects between the one that passed and the nearest one that
    failed. So it finds the first as long as those that pass are neighbours.
    """
    listed: list[str] = []
    failed = [-1]
    for good in islice(_order_of_trials(versions, listed), MAX_TRIALS_OF_ONE):
        if not passes(listed[good]):
            failed.append(good)
            continue
        bad = max(index for index in failed if index < good)
        while good - bad > 1:
            middle = (good + bad) // 2
            if passes(listed[middle]):
                good = middle
            else:
                bad = middle
        return listed[good]
    return None


def _order_of_trials(versions: Iterator[str], listed: list[str]) -> Iterator[int]:
    """Yield the indexes of the versions to try: first at growing strides, and then those skipped.

    The versions are slow to fetch, so they are appended to `listed` only as far as the indexes need.
    """
    visited = set()
    for stride in _STRIDES:
        listed += islice(versions, stride + 1 - len(listed))
        index = min(stride, len(listed) - 1)
        if index < 0 or index in visited:
            break
        visited.add(index)
        yield index
    yield from (index for index in range(len(listed)) if index not in visited)


def _passes_vacuously(trial: Attempt, failed: Attempt, culprit: str) -> bool:
    """Whether the culprit has no error only because it has gone, has lost its binaries, or was not read."""
    if trial.supplied is None:  # It ended early, on another package's error.
        return False
    if culprit not in trial.packages:
        return culprit in failed.packages
    unchecked = {gap for gap in trial.wheel_gaps if gap.required} - set(failed.wheel_gaps)
    had_wheel = culprit in failed.packages and not failed.packages[culprit].sdist
    if unchecked or (had_wheel and trial.packages[culprit].sdist):
        return True
    return _degree_of_use(trial, culprit) < _degree_of_use(failed, culprit)


def _degree_of_use(attempt: Attempt, name: str) -> int:
    """2 if the package's binaries use the GPU, 1 if they only extend a framework, and otherwise 0."""
    stack = attempt.solution.stack
    if any(package.name == name and not package.built_cuda.absent for package in stack.other_gpu_packages):
        return 2
    return int(any(each.package == name and each.is_link for each in stack.dependencies))


def _first_mendable(attempt: Attempt) -> Finding | None:
    """The first error, if another release of some package may mend each of them."""
    errors = attempt.errors
    return errors[0] if errors and all(_is_mendable(error, attempt) for error in errors) else None


def _is_mendable(error: Finding, attempt: Attempt) -> bool:
    """Whether another release of the package that the error is about may clear the error.

    An error about the main framework does not count, since the solver has already chosen its best release.
    """
    is_of_package = error.about in attempt.packages or attempt.job.requirements.limits(error.about or "")
    main_framework = attempt.job.request.framework.name or None
    is_of_framework = known_package(error.about or "").framework == main_framework
    return is_of_package and not is_of_framework and catalogue()[error.rule].fixed_by_another_release


def _movable(attempt: Attempt, error: Finding) -> list[str]:
    """List the packages whose older releases may clear the error, in the order to try them.

    For a mismatch, what the extension is built against comes first, since extensions lag behind that.
    """
    names = [str(error.about)]
    if error.rule in ("driver-too-old", "library-missing") and (
        cuda_in_name(names[0]) or known_package(names[0]).opens
    ):
        return []  # Every release of this package needs the same CUDA libraries.
    if error.rule == "package-mismatch":
        names = [*error.involves, attempt.job.request.framework.name, *names]
    # The framework pins what it brings, such as Triton, so that moves only with it.
    movable = [
        name for name in names if known_package(name).framework or not known_package(name).has("implied")
    ]
    return [name for name in dict.fromkeys(movable) if name in attempt.packages]


def _version_in(attempt: Attempt, name: str) -> str:
    return attempt.packages[name].version if name in attempt.packages else "none"


def _older_releases(name: str, attempt: Attempt) -> Iterator[str]:
    """The releases before the one that failed which the spec allows, newest first."""
    job, current = attempt.job, attempt.packages[name]
    if current.direct:
        return iter(())
    if name == job.request.framework.name:
        return iter(_older_framework_series(attempt))
    older = islice(_releases_before(job, name, current.version), MAX_RELEASES)
    return (version for version in older if not _fails_by_table(job, name, version))


def _older_framework_series(attempt: Attempt) -> list[str]:
    """The last patch of each older series that serves the targets. A patch release changes no ABI."""
    job = attempt.job
    if attempt.image is None or attempt.image.choice is None:
        return []
    parts = FRAMEWORKS[job.request.framework.name].series_parts
    current = numbers(attempt.packages[distribution_name(attempt.image.choice.build)].version)[:parts]
    versions = [each.build.version for each in working_releases(matching_builds(job.request), job.request)]
    by_series = groupby(versions, key=lambda version: numbers(version)[:parts])
    return [next(patches) for series, patches in by_series if series < current]


def _releases_before(job: LockJob, name: str, version: str) -> Iterator[str]:
    """Yield the package's releases older than `version` that have a wheel and are allowed, newest first."""
    requirements = job.on_python(job.python_to_try).requirements
    lines = (*requirements.wanted, *requirements.constraints)
    limits = [name + line.specifier for line in lines if line.name == name]
    for older in job.resolver(job.python_to_try).releases_before(name, version, limits):
        if requirements.values("--pre") or not Version(older).is_prerelease:
            yield older


def _fails_by_table(job: LockJob, name: str, version: str) -> bool:
    """Whether the default index's build is known to fail, so that the release is not worth a download."""
    package = described_package(name, version, job.request.platform)
    if package is None or job.may_have_own_builds or known_package(name).has("on_torch_index"):
        return False
    stack = Stack(other_gpu_packages=(package,), platform=job.request.platform)
    findings = [*judge(stack, job.request.targets, GPU_PACKAGE_RULES).findings]
    if not job.request.framework.name:
        findings += outside_cuda_range(stack, job.request.range_of("cuda"))
    return any(finding.fails for finding in findings)
