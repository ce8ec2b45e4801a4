"""Which changes must move together, in which order to try them, and which mixtures cannot load."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envspec.bisect.in_image import Installed, is_for_one_python
from envspec.bisect.mixtures import BASE, End, Ends, Mixture, Part, package, texts_of
from envspec.bisect.search import Group
from envspec.core.findings import Finding
from envspec.core.versions import is_version, numbers, shorten
from envspec.diff.change import Change, Rank
from envspec.knowledge.nvidia import library_of_wheel, main_library
from envspec.knowledge.packages import known_package
from envspec.model import Fact, GpuPackage, Stack
from envspec.rules import judge
from envspec.rules.limits import check_package_caps
from envspec.rules.resolved import RESOLVED_RULES
from envspec.rules.versions import check_libraries

_LOADING_RULES = (check_libraries, check_package_caps, *RESOLVED_RULES)


class Tie(NamedTuple):
    """A mixture with the change of `part` must have the change of `needs` too."""

    part: Part
    needs: Part
    is_firm: bool  # Any other tie may be broken to narrow a group, where the rules allow it.


def find_ties(ends: Ends) -> list[Tie]:
    """The ties between the changes."""
    ties = list(_ties_within(ends.bad, ends.good))
    # What GOOD's package asks of another holds until that package itself has moved.
    ties += [Tie(tie.needs, tie.part, tie.is_firm) for tie in _ties_within(ends.good, ends.bad)]
    changes = ends.changes
    return [tie for tie in ties if tie.part in changes and tie.needs in changes]


def _ties_within(own: End, other: End) -> Iterator[Tie]:
    """What each part of one end needs of that end's other parts, and would not get from the other end."""
    for name, installed in own.packages.items():
        yield from _ties_by_requirements(name, own, other)
        yield from _ties_to_frameworks(name, own, other)
        if installed.from_conda or (is_for_one_python(installed) and own.python != other.python):
            yield Tie(package(name), own.base, is_firm=False)
        for successor in _successors(name, own, other):
            yield Tie(package(name), package(successor), is_firm=True)
            yield Tie(package(successor), package(name), is_firm=True)
    for part, value in own.mixture.items():
        if part.kind == "variable" and value.text.startswith("/"):  # It names the base's files.
            yield from (Tie(part, own.base, is_firm=False), Tie(own.base, part, is_firm=False))


def _successors(name: str, own: End, other: End) -> Iterator[str]:
    """The packages that take this one's place at the other end, as pillow-simd may take pillow's."""
    if name in other.packages:
        return
    files, module = known_package(name).same_files, own.packages[name].module
    for each in sorted(other.packages.keys() - own.packages.keys()):
        if (files and known_package(each).same_files == files) or (
            module and other.packages[each].module == module
        ):
            yield each


def _ties_by_requirements(name: str, own: End, other: End) -> Iterator[Tie]:
    """Keep each requirement that its own end meets. That leaves out overridden ones and unused extras."""
    seen_in_binaries = [each for each in own.subject.stack.dependencies if each.package == name]
    lines = [*own.packages[name].requires, *(each.needs + each.versions for each in seen_in_binaries)]
    for requirement in _parse(lines):
        if not meets(own, requirement) or meets(other, requirement):
            continue
        needed = canonicalize_name(requirement.name)
        if needed == "python":
            yield Tie(package(name), own.base, is_firm=True)
            continue
        yield Tie(package(name), package(needed), is_firm=not _is_same_abi(needed, own, other))
        if own.python != other.python and "python_" in str(requirement.marker):
            yield Tie(own.base, package(needed), is_firm=True)


def _ties_to_frameworks(name: str, own: End, other: End) -> Iterator[Tie]:
    """A framework goes with its libraries and its extensions, whatever their requirements say."""
    extended = extended_frameworks(own.packages[name])
    for framework in [each for each in own.packages if known_package(each).framework]:
        is_extension = framework in extended
        if is_extension or known_package(name).layer in ("cuda", "framework"):
            # A patch release changes no ABI.
            series = {shorten(_version_in(end, framework) or "", 2) for end in (own, other)}
            yield Tie(package(name), package(framework), is_firm=is_extension and len(series) > 1)
            yield Tie(package(framework), package(name), is_firm=False)


def extended_frameworks(installed: Installed) -> list[str]:
    """The frameworks that a compiled package asks for, and so is likely to be linked against."""
    names = required_names(installed) if is_compiled(installed) else ()
    return [name for name in names if known_package(name).framework]


def is_compiled(installed: Installed) -> bool:
    return not all(tag.endswith("-any") for tag in installed.tags)


def required_names(installed: Installed) -> set[str]:
    """The packages that it asks for, other than in an extra."""
    always = [each for each in _parse(installed.requires) if "extra" not in str(each.marker)]
    return {canonicalize_name(each.name) for each in always}


def is_pinned_by_another(name: str, version: str, end: End, leaving_out: Collection[str]) -> bool:
    """Whether a package of this end asks for the release that it has, in a range without `version`."""
    lines = [
        line for each, found in end.packages.items() if each not in leaving_out for line in found.requires
    ]
    asked = [each for each in _parse(lines) if canonicalize_name(each.name) == name and meets(end, each)]
    return is_version(version) and not all(
        each.specifier.contains(version, prereleases=True) for each in asked
    )


def _parse(lines: Sequence[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue


def meets(end: End, requirement: Requirement) -> bool:
    version = _version_in(end, canonicalize_name(requirement.name))
    if version is None:
        return False
    return not is_version(version) or requirement.specifier.contains(version, prereleases=True)


def _version_in(end: End, name: str) -> str | None:
    if name == "python":
        return f"{end.python}.99"
    return end.packages[name].version if name in end.packages else None


def _is_same_abi(name: str, own: End, other: End) -> bool:
    """Whether it is a library of NVIDIA's with one major at both ends, so that either copy may load."""
    majors = {numbers(_version_in(end, name) or "")[:1] for end in (own, other)}
    return library_of_wheel(name) is not None and len(majors) == 1


def rank_parts(ends: Ends, ranked: Sequence[Change]) -> dict[Part, Rank]:
    """Give each change the rank that `diff` does. The likeliest cause comes first."""
    parts, changes = _parts_by_name(ends), ends.changes
    ranks: dict[Part, Rank] = {}
    for change in ranked:
        ranks.setdefault(parts.get(change.name, BASE), change.rank)
    ranks |= {part: Rank.PACKAGE for part in changes if part not in ranks}
    return {part: rank for part, rank in ranks.items() if part in changes}


def within_base(ends: Ends, ranked: Sequence[Change]) -> list[Change]:
    """Those of `diff`'s changes that belong to no package or variable."""
    parts = _parts_by_name(ends)
    return [change for change in ranked if change.name not in parts]


def _parts_by_name(ends: Ends) -> dict[str, Part]:
    """The changed packages and variables, by each name under which `diff` may report them."""
    parts = {part.name: part for part in ends.changes if part != BASE}
    for name, part in list(parts.items()):
        if library := library_of_wheel(name):
            parts |= {library.name: part, f"lib{library.name}": part}
            parts.setdefault(library.part_of, part)
        if framework := known_package(name).framework:
            parts |= {framework: parts.get(framework, part), "GPU code": part}
    return parts


def make_groups(parts: Sequence[Part], ties: Sequence[Tie]) -> list[Group]:
    """Join the parts that need one another. The order is kept, but a group follows those that it needs."""
    needed: dict[Part, list[Part]] = {part: [] for part in parts}
    for tie in ties:
        if tie.part in needed and tie.needs in needed:
            needed[tie.part].append(tie.needs)
    needs = {}
    for part in parts:
        reached = [part]
        for each in reached:
            reached += set(needed[each]).difference(reached)
        needs[part] = frozenset(reached)
    groups: dict[frozenset[Part], Group] = {}
    for part in parts:
        in_order = [needs[each] for each in parts if each in needs[part]]
        for closure in sorted(in_order, key=len):
            if closure not in groups:
                groups[closure] = Group(tuple(each for each in parts if needs[each] == closure), closure)
    return list(groups.values())


def loading_error(mixture: Mixture, ends: Ends) -> Finding | None:
    """The first error that the rules find in this mixture, and in neither end."""
    known = {(error.rule, error.about) for end in ends for error in _errors(end.mixture, ends)}
    return next((each for each in _errors(mixture, ends) if (each.rule, each.about) not in known), None)


def _errors(mixture: Mixture, ends: Ends) -> list[Finding]:
    base = ends.base_of(mixture)
    frameworks = {}
    for end in ends:
        for framework in end.subject.stack.frameworks:
            if end.mixture.get(package(framework.name)) == mixture.get(package(framework.name)):
                frameworks[framework.name] = _with_libraries_of(mixture, framework, end, base)
    stack = Stack(
        python=Fact(base.python),
        frameworks=tuple(frameworks.values()),
        platform=base.subject.stack.platform,
        packages=texts_of("package", mixture),
        env=texts_of("variable", mixture),
    )
    return [finding for finding in judge(stack, (), _LOADING_RULES).findings if finding.fails]


def _with_libraries_of(mixture: Mixture, framework: GpuPackage, end: End, base: End) -> GpuPackage:
    """One end's framework, with the CUDA, cuDNN and NCCL that it would get in the mixture."""
    libraries = dict(framework.libraries)
    of_base = base.subject.stack.framework(framework.name)
    for library, loaded in framework.libraries.items():
        wheels = [package(name) for name in main_library(library).wheel_names() if name in end.packages]
        if wheels and wheels[0] in mixture and loaded.value:
            libraries[library] = Fact(shorten(mixture[wheels[0]].text, len(numbers(loaded.value))))
        elif of_base and loaded.source.startswith("/") and "-packages/" not in loaded.source:
            libraries[library] = of_base.library(library)
    return replace(framework, libraries=libraries)
