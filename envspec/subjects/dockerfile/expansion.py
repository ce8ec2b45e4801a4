"""Quotes and `${name}` in a word, for Docker's own instructions and for the shell."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from envspec.subjects.dockerfile.syntax import Malformed

# A marker inside a value for text that only a build would show, such as a command's output.
UNKNOWN = "\ufffc"
MAX_VALUE = 1 << 16  # A longer value is unknown. Without a limit, `ENV A=$A$A` doubles with each line.
_MAX_MATCHED_VALUE = 256  # A pattern is tried on every substring, which is slow for a long value.

# Gives a variable's value, or None if it is unset. The shell also asks it for the name `$(COMMAND)`.
Lookup = Callable[[str], str | None]

_NAME = re.compile(r"BASH_SOURCE\[0\]|\d+|[@*#?$!-]|\w+")
_OPERATOR = re.compile(r":?[-+?=]|##?|%%?|//?|")
_BRACKET_OR_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[(){}]""", re.DOTALL)


class _Piece(NamedTuple):
    text: str
    quoted: bool  # spaces in it do not separate words


def known(text: str | None) -> bool:
    """Whether the text is set, and has no part that only a build would show."""
    return text is not None and UNKNOWN not in text


def with_ellipses(text: str) -> str:
    """The text as a report prints it, with `...` for each unknown part."""
    return text.replace(UNKNOWN, "...")


def expand(word: str, lookup: Lookup, escape: str = "\\") -> str:
    """Expand as Docker does in FROM, ENV or COPY."""
    return _Expander(word, lookup, escape, shell=False).read_value()


def expand_in_shell(word: str, lookup: Lookup) -> str:
    """Expand as the shell does in an assignment, where a value is never split."""
    return _Expander(word, lookup, "\\", shell=True).read_value()


def expand_heredoc(text: str, lookup: Lookup, *, shell: bool) -> str:
    """Expand the body of a heredoc, where quotes are plain characters."""
    return _Expander(text, lookup, "\\", shell).read_expanding(closer="")


def expand_to_arguments(word: str, lookup: Lookup) -> list[str]:
    """Expand one shell word, and split it into arguments at the spaces that are not quoted."""
    if not re.search(r"""[$`"'\\]""", word):
        return [word]
    groups: list[list[str]] = [[]]  # the parts of each argument
    for piece in _Expander(word, lookup, "\\", shell=True).read_pieces(""):
        if piece.quoted:
            groups[-1].append(piece.text)
            continue
        for index, part in enumerate(re.split(r"\s+", piece.text)):
            if index > 0:
                groups.append([])
            if part:
                groups[-1].append(part)
    return ["".join(parts) for parts in groups if parts]


def skip_brackets(text: str, start: int) -> int:
    """The offset just past the bracket that closes the one at `start`."""
    opener = text[start]
    closer = {"(": ")", "{": "}"}[opener]
    depth = 0
    for token in _BRACKET_OR_QUOTED.finditer(text, start):
        if token.group() == opener:
            depth += 1
        elif token.group() == closer:
            depth -= 1
        if depth == 0:
            return token.end()
    raise Malformed(f"a {opener} is never closed")


class _Expander:
    """Reads a text from left to right. With `shell`, it follows the shell's rules, and otherwise Docker's."""

    def __init__(self, text: str, lookup: Lookup, escape: str, shell: bool) -> None:
        self.text = text
        self.lookup = lookup
        self.escape = escape
        self.shell = shell
        self.position = 0

    def peek(self) -> str:
        """The next character, or an empty string at the end."""
        return self.text[self.position : self.position + 1]

    def take(self) -> str:
        character = self.peek()
        self.position += 1
        return character

    def take_match(self, pattern: re.Pattern[str]) -> str:
        """Consume and return what the pattern matches here. Empty if it does not match."""
        match = pattern.match(self.text, self.position)
        if not match:
            return ""
        self.position = match.end()
        return match.group()

    def read_value(self, stops: str = "") -> str:
        """Read and expand up to the first unquoted character in `stops`, or to the end, as one string."""
        value = "".join(piece.text for piece in self.read_pieces(stops))
        return value if len(value) <= MAX_VALUE else UNKNOWN

    def read_pieces(self, stops: str) -> list[_Piece]:
        """Read to the end, or up to the first unquoted character that is in `stops`."""
        pieces = []
        while self.peek() and self.peek() not in stops:
            character = self.take()
            if character == self.escape:
                pieces.append(_Piece(self.take(), quoted=True))
            elif character == "'":
                pieces.append(_Piece(self.read_literal("'"), quoted=True))
            elif character == '"':
                pieces.append(_Piece(self.read_expanding('"'), quoted=True))
            else:
                pieces.append(_Piece(self.substitute(character), quoted=False))
        return pieces

    def read_literal(self, closer: str) -> str:
        """Return the text up to `closer` without expanding it, and move past `closer`."""
        start = self.position
        end = self.text.find(closer, start)
        if end < 0:
            raise Malformed(f"a {closer} is never closed")
        self.position = end + 1
        return self.text[start:end]

    def read_expanding(self, closer: str) -> str:
        """Read and expand up to `closer`, as between double quotes. With no `closer`, read to the end."""
        escapable = {closer, "$", self.escape}
        if self.shell:
            escapable.add("`")
        parts = []
        while (character := self.take()) != closer:
            if not character:
                raise Malformed(f"a {closer} is never closed")
            if character == self.escape and self.peek() in escapable:
                parts.append(self.take())
            else:
                parts.append(self.substitute(character))
        return "".join(parts)

    def substitute(self, character: str) -> str:
        """Expand the variable or command that `character`, just read, starts. Return any other unchanged."""
        if self.shell and character == "`":
            return self.output_of(self.read_literal("`"))
        if character != "$":
            return character
        if self.shell and self.peek() == "(":
            start, self.position = self.position, skip_brackets(self.text, self.position)
            return self.output_of(self.text[start + 1 : self.position - 1])
        if self.peek() == "{":
            return self.read_braced()
        if name := self.take_match(_NAME):
            return self.lookup(name) or ""
        return "$"

    def output_of(self, command: str) -> str:
        output = self.lookup(f"$({command})")
        return UNKNOWN if output is None else output

    def read_braced(self) -> str:
        """Expand the braces after a `$`, such as `{name}`, `{name:-word}` or `{name/word/replacement}`."""
        opening = self.position
        self.take()
        name = self.take_match(_NAME)
        operator = self.take_match(_OPERATOR)
        if not name or not self.supports(operator):
            if self.shell:  # The shell has more forms, such as ${#name}, which are not evaluated here.
                self.position = skip_brackets(self.text, opening)
                return UNKNOWN
            typed = self.text[opening - 1 : self.position + 1]
            raise Malformed(f"Docker cannot expand {typed!r}", fix="write ${name} or ${name:-default}")
        word = self.read_value("/}" if "/" in operator else "}")
        replacement = ""
        if self.peek() == "/":
            self.take()
            replacement = self.read_value("}")
        if self.take() != "}":
            raise Malformed("a ${ is never closed")
        if operator.startswith(("#", "%", "/")):
            return _apply_pattern(self.lookup(name) or "", operator, word, replacement)
        return _apply_default(self.lookup(name), operator, word)

    def supports(self, operator: str) -> bool:
        """Whether the operator, which may be empty, is understood after `${name`. Docker has no `=`."""
        if not operator:
            return self.peek() == "}"
        return self.shell or "=" not in operator


def _apply_default(value: str | None, operator: str, word: str) -> str:
    """Evaluate `${name}`, `${name-word}`, `${name=word}`, `${name+word}` or `${name?word}`.

    `value` is None if the variable is unset. With a colon, as in `:-`, an empty value counts as unset too.
    """
    action = operator.removeprefix(":")
    if value is None or (not value and operator.startswith(":")):
        # `?` fails the build if the variable is unset, so the real build must give it some value.
        return {"-": word, "=": word, "?": UNKNOWN}.get(action, "")
    # An unknown value may be empty or unset, so the result of `+` stays unknown.
    if action == "+" and value != UNKNOWN:
        return word
    return value


def _apply_pattern(value: str, operator: str, pattern: str, replacement: str) -> str:
    """`${name#pattern}`, `${name%pattern}` and `${name/pattern/replacement}`, and their doubled forms."""
    if not known(value + pattern) or len(value) > _MAX_MATCHED_VALUE:
        return UNKNOWN
    if "/" in operator:
        return _replace(value, pattern, replacement, everywhere=operator == "//")
    # `#` drops the shortest prefix that matches, and `%` the shortest suffix. Doubled, they drop the longest.
    cuts = range(len(value) + 1)
    if operator.startswith("#"):
        remainders = [value[cut:] for cut in cuts if fnmatchcase(value[:cut], pattern)]
    else:
        remainders = [value[:cut] for cut in cuts if fnmatchcase(value[cut:], pattern)]
    choose = min if len(operator) == 2 else max
    return choose(remainders, key=len, default=value)


def _replace(value: str, pattern: str, replacement: str, everywhere: bool) -> str:
    """Replace the first match of a glob pattern, or every match if `everywhere`. The longest match wins."""
    for start in range(len(value)):
        for end in range(len(value), start, -1):
            if fnmatchcase(value[start:end], pattern):
                rest = value[end:]
                if everywhere:
                    rest = _replace(rest, pattern, replacement, everywhere)
                return value[:start] + replacement + rest
    return value
