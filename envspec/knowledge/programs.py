"""The programs and scripts that build steps run: their traits, and how they read their command lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from envspec.knowledge.tables import read_table

ScriptKind = Literal[
    "tool-installer",
    "sets-variables",
    "conda-installer",
    "toolkit-installer",
    "driver-installer",
    "python-setup",
    "apt-source",
    "cache",
]


@cache
def programs_with(trait: str) -> frozenset[str]:
    """The programs that have a trait. programs.csv says what each trait means."""
    (row,) = (row for row in read_table("programs") if row["trait"] == trait)
    return frozenset(row["programs"].split())


def script_is(kind: ScriptKind, name: str) -> bool:
    """Whether a script's name, address or text matches a row of this kind in scripts.csv."""
    return any(re.search(row["pattern"], name) for row in read_table("scripts") if row["kind"] == kind)


class OptionRow(NamedTuple):
    name: str  # the first of its spellings
    takes_value: bool = False
    in_requirements_file: bool = False


@cache
def options_of(program: str) -> dict[str, OptionRow]:
    """A program's options, by each of their spellings. The rows of `pip` serve uv too."""
    options: dict[str, OptionRow] = {}
    for row in read_table("program_options"):
        if row["program"] == program:
            spellings = row["spellings"].split()
            option = OptionRow(spellings[0], bool(row["takes_value"]), bool(row["in_requirements_file"]))
            options |= dict.fromkeys(spellings, option)
    return options


class GivenOption(NamedTuple):
    name: str  # as the table spells it first: --upgrade for -U
    value: str = ""
    typed: str = ""  # as the command line spells it


@dataclass
class Arguments:
    options: list[GivenOption] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.options if option.name in names]

    def last(self, *names: str, default: str = "") -> str:
        """The value of the last of these options, unless there is none or it is empty."""
        values = self.values(*names)
        return values[-1] if values and values[-1] else default

    def operand(self, index: int, default: str = "") -> str:
        return self.operands[index] if index < len(self.operands) else default


def parse_arguments(words: Iterable[str], program: str = "", *, stop_at_operand: bool = False) -> Arguments:
    """Split a command's words into options and operands. An option that the table lacks takes no value.

    With `stop_at_operand`, all that follows the first operand is an operand too, as for `sudo`.
    """
    table = options_of(program)
    arguments = Arguments()
    rest = iter(words)
    for word in rest:
        if word == "--":
            arguments.operands.extend(rest)
        elif word.startswith("--"):
            arguments.options.append(_long_option(word, rest, table))
        elif word.startswith("-") and word != "-":
            arguments.options.extend(_short_options(word, rest, table))
        else:
            arguments.operands.append(word)
            if stop_at_operand:
                arguments.operands.extend(rest)
    return arguments


def _long_option(word: str, rest: Iterator[str], table: dict[str, OptionRow]) -> GivenOption:
    """Read `--name=value` or `--name`. If it needs a value and has no `=`, take the next word of `rest`."""
    typed, equals, value = word.partition("=")
    row = table.get(typed, OptionRow(typed))
    if row.takes_value and not equals:
        value = next(rest, "")
    return GivenOption(row.name, value, typed)


def _short_options(word: str, rest: Iterator[str], table: dict[str, OptionRow]) -> Iterator[GivenOption]:
    """Read a word of short options, such as `-qU`, which is two.

    An option that needs a value takes the rest of the word, or else the next word of `rest`.
    """
    for end, letter in enumerate(word[1:], 2):
        typed = f"-{letter}"
        row = table.get(typed, OptionRow(typed))
        if row.takes_value:
            yield GivenOption(row.name, word[end:].lstrip("=") or next(rest, ""), typed)
            return
        yield GivenOption(row.name, "", typed)
