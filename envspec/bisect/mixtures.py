"""The parts of an environment, and the mixtures of GOOD's and BAD's parts that a search tries."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from envspec.bisect.in_image import Installed
from envspec.core.privacy import shown_value
from envspec.index.resolve import Resolver
from envspec.subjects.subject import Subject


class Part(NamedTuple):
    kind: Literal["package", "variable", "base"]
    name: str


BASE = Part("base", "base")  # of an image: all that is no Python package or variable
PYTHON = Part("base", "python")  # of a lock: the one part of its base that a virtual environment has


class Value(NamedTuple):
    text: str  # a package's version, a variable's value, or the base's name
    build: str = ""  # tells apart two with the same text, such as two commits of one version


Mixture = Mapping[Part, Value]  # A part that it lacks is not installed, or not set.


class End(NamedTuple):
    """GOOD or BAD."""

    subject: Subject
    mixture: Mixture
    packages: Mapping[str, Installed]

    @property
    def base(self) -> Part:
        return BASE if BASE in self.mixture else PYTHON

    @property
    def python(self) -> str:
        return self.subject.stack.python.value or ""


class Ends(NamedTuple):
    good: End
    bad: End

    @property
    def changes(self) -> list[Part]:
        return differences(self.good.mixture, self.bad.mixture)

    def mix(self, from_bad: Iterable[Part]) -> Mixture:
        """GOOD, with these parts as BAD has them."""
        return overlay(self.good.mixture, self.bad.mixture, from_bad)

    def having(self, part: Part, mixture: Mixture) -> list[End]:
        """The ends that have this part as the mixture does."""
        return [end for end in self if end.mixture.get(part) == mixture.get(part)]

    def base_of(self, mixture: Mixture) -> End:
        return self.having(self.good.base, mixture)[0]


class Place(NamedTuple):
    """Where a mixture is ready to run."""

    image: str | None  # None is this machine
    python: str | None
    env: Mapping[str, str | None] = {}  # None unsets a variable


class Workshop(Protocol):
    """Makes the mixtures of two locks, or of two images."""

    ends: Ends

    @property
    def resolver_for(self) -> Callable[[str], Resolver]:
        """Gives the resolver for a mixture with this Python."""

    def assemble(self, mixture: Mixture) -> AbstractContextManager[Place]:
        """Make the mixture for the block, and remove it afterwards. Raises CannotAssemble."""


class CannotAssemble(Exception):
    """A mixture cannot be installed. The text says why."""


def package(name: str) -> Part:
    return Part("package", name)


def texts_of(kind: str, mixture: Mixture) -> dict[str, str]:
    """The versions of a mixture's packages, or the values of its variables, by name."""
    return {part.name: value.text for part, value in mixture.items() if part.kind == kind}


def variable_parts(variables: Mapping[str, str]) -> dict[Part, Value]:
    return {Part("variable", name): Value(value) for name, value in variables.items()}


def differences(one: Mixture, other: Mixture) -> list[Part]:
    return [part for part in sorted({*one, *other}) if one.get(part) != other.get(part)]


def overlay(under: Mixture, over: Mixture, parts: Iterable[Part]) -> Mixture:
    """`under`, with these parts as `over` has them, or lacks them."""
    mixture = dict(under)
    for part in parts:
        if part in over:
            mixture[part] = over[part]
        else:
            mixture.pop(part, None)
    return mixture


def shown(part: Part, value: Value | None, others: Collection[Value | None] = ()) -> str | None:
    """A value as a report may show it. Its build is added if one of the `others` has the same text."""
    if value is None:
        return None
    if part.kind == "variable":
        return shown_value(part.name, value.text)
    if value.build and any(other and other.text == value.text for other in others):
        return f"{value.text} ({value.build.removeprefix('sha256:')[:12]})"
    return value.text
