"""The releases of a package that lie between GOOD's and BAD's, and the mixture that tries each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from packaging.version import Version

from envspec.bisect.groups import meets, required_names
from envspec.bisect.mixtures import CannotAssemble, End, Ends, Mixture, Part, Value, package, texts_of
from envspec.build.wheels import LockJob, Memory, with_makers_index
from envspec.core.versions import is_version, shorten
from envspec.index.resolve import NoSolution, Resolver, Unbuildable, exactly, with_patch
from envspec.index.settings import index_settings
from envspec.knowledge.packages import known_package
from envspec.model import MACHINES
from envspec.solve.request import request_of
from envspec.spec.load import SpecFile
from envspec.spec.lock import Lock
from envspec.spec.wanted import spec_requirements
from envspec.subjects.files.metadata import applicable_requirements
from envspec.subjects.pinned.reading import WheelReader

_OLDEST_GLIBC = "2.28"  # that today's wheels are built for; it stands in where the real one is not known


def resolver_of(
    spec: SpecFile | None, locks: Sequence[Lock], python: str, platform: str, glibc: str
) -> Resolver:
    """A resolver on the spec's indexes or this machine's, and on the makers' sites that the locks use."""
    target = f"{MACHINES[platform]}-manylinux_{(shorten(glibc, 2) or _OLDEST_GLIBC).replace('.', '_')}"
    resolver = Resolver(with_patch(python), target, index_settings())
    if spec:
        job = LockJob(
            spec, spec_requirements(spec), request_of(spec, None), None, print, WheelReader(), Memory()
        )
        resolver = replace(job.resolver(python), platform=target)
    for host, variant in dict.fromkeys(
        (lock.host, lock.framework.variant) for lock in locks if lock.framework
    ):
        if host != "default":
            resolver = with_makers_index(resolver, host, variant)
    return resolver


def wheel_line(resolver: Resolver, name: str, version: str) -> str:
    """The requirement for the index's wheel of this very release. Raises CannotAssemble if it has none."""
    alone = replace(resolver, options=(*resolver.options, "--no-deps"), overrides=())
    try:
        wheel = alone.resolve([exactly(f"{name}=={version}")], only_binary=[name])[name]
    except NoSolution:
        python = resolver.python.removesuffix(".99")
        raise CannotAssemble(f"the index has no wheel of {name} {version} for Python {python}") from None
    return f"{name} @ {wheel.url} --hash={wheel.digest}"


def leading_package(members: Sequence[Part], ends: Ends) -> str | None:
    """The package whose releases a group follows: its framework, or else one that asks for the others."""
    if any(part.kind != "package" for part in members):
        return None
    required = _required_by(members, ends.bad)
    released = [part.name for part in members if all(_is_release(end.mixture.get(part)) for end in ends)]
    return min(released, key=lambda name: (not known_package(name).framework, name in required), default=None)


def _is_release(value: Value | None) -> bool:
    return value is not None and not value.build and is_version(value.text)


def _required_by(members: Sequence[Part], end: End) -> set[str]:
    installed = [end.packages[part.name] for part in members if part.name in end.packages]
    return {name for each in installed for name in required_names(each)}


class Releases:
    """The way from GOOD's release of a group's leading package to BAD's, within one bad mixture."""

    def __init__(
        self, name: str, members: Sequence[Part], bad: Mixture, ends: Ends, resolver: Resolver
    ) -> None:
        self._name, self._members, self._bad, self._ends, self._resolver = name, members, bad, ends, resolver
        first, last = (Version(end.mixture[package(name)].text.partition("+")[0]) for end in ends)
        older = replace(resolver, overrides=()).releases_before(name, str(max(first, last)))
        newer = takewhile(lambda version: Version(version.partition("+")[0]) > min(first, last), older)
        final = [version for version in newer if not Version(version).is_prerelease]
        self.between = sorted(final, key=Version, reverse=last < first)

    def mixture_with(self, version: str, scratch: Path) -> Mixture:
        """The bad mixture with this release, and with what it forces. Raises NoSolution."""
        bad, versions = self._bad, texts_of("package", self._bad)
        kept = [part.name for part in bad if part not in self._members and _must_stay(part, bad[part])]
        (scratch / "kept.txt").write_text("\n".join(kept))
        options = (*self._resolver.options, f"--excludes={scratch / 'kept.txt'}")
        # The group's other members follow: those that nothing in it asks for are asked for here.
        settled = {self._name, *_required_by(self._members, self._ends.bad)}
        others = [part.name for part in self._members if part in bad and part.name not in settled]
        resolved = replace(self._resolver, options=options).resolve(
            [f"{self._name}[{','.join(self._extras())}]=={version}", *others],
            preferred=[f"{name}=={pin}" for name, pin in versions.items() if is_version(pin)],
        )
        mixture = {part: bad[part] for part in bad if part not in self._members or part.name in resolved}
        moved = [each for each in resolved.values() if each.version != versions.get(each.name)]
        return mixture | {package(each.name): Value(each.version) for each in moved}

    def has_one_without_wheel(self, one: Mixture, other: Mixture) -> bool:
        """Whether a release lies between those of two mixtures, which are neighbours among the wheels."""
        low, high = sorted(Version(each[package(self._name)].text.partition("+")[0]) for each in (one, other))
        options = (*self._resolver.options, "--no-deps", "--prerelease=disallow")
        resolver = replace(self._resolver, options=options, overrides=(), runs_nothing=True)
        try:
            resolver.resolve([f"{self._name}>{low},<{high}"])
        except NoSolution as why:
            return isinstance(why, Unbuildable)
        return True

    def _extras(self) -> list[str]:
        """The package's extras that both ends have in full, such as the one that brings JAX its CUDA."""
        good, bad = (set(_installed_extras(self._name, end)) for end in self._ends)
        return sorted(good & bad)


def _installed_extras(name: str, end: End) -> Iterator[str]:
    lines = end.packages[name].requires
    for extra in set(re.findall(r"""extra *== *["']([\w.-]+)""", " ".join(lines))):
        if all(meets(end, each) for each in applicable_requirements(lines, extra) if each.marker):
            yield extra


def _must_stay(part: Part, value: Value) -> bool:
    """Whether a package is a framework or a special build, which the index's release must not replace."""
    is_special = bool(value.build) or "+" in value.text or bool(known_package(part.name).framework)
    return part.kind == "package" and is_special
