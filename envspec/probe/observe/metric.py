"""A workload's metric. The user's pattern says where the number is, and all of that number is read."""

import codecs
import re
from typing import Match, NamedTuple, Optional, Pattern, Tuple

from ...core.errors import InvalidInput
from ..intervals import is_usable

_WINDOW = 1 << 16
_CONTEXT = 200
_MINUS = "\u2212"
# These only ever group digits. A comma or a plain space may also stand between two numbers.
_GROUPERS = "_'\u2019\u00a0\u202f\u2009"
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")

# This matches any text that could be one number, in any country's notation.
_NUMBER_IN_ANY_NOTATION = re.compile(
    rf"""
    (?: (?<![\w.)-]) [-+{_MINUS}] )?
    (?: [1-9]\d{{0,2}} (?:\.\d{{3}})+ ,\d+ (?!\.?\d)                         # 1.234,5
      | (?<![\w.]) (?<!\d[:/-]) [1-9]\d{{0,2}} (?:\ \d{{3}}(?!\d))+ (?:[.,]\d+)?  # 1 234.5
      | (?<=[A-Za-z]) \d+ (?=[,:]\d)                                         # the 0 of gpu0:25
      | \d+ (?: [,{_GROUPERS}]\d+ | :\d\d(?!\d) | [hm]\d+ )* (?:\.\d+)*      # 1,234.5 or 1:23 or 1m23
      | (?<![\w.]) \.\d+
    )
    (?: \.?[eE][-+{_MINUS}]?\d+ | [dD][-+]\d+ | \ ?[x*\u00d7]\ ?10\^-?\d+ )?
    """,
    re.VERBOSE,
)
# This matches only the notations that have one meaning, such as 1234.5, 1,234.5 and 1e3.
_UNAMBIGUOUS_NUMBER = re.compile(
    rf"""
    [-+]?
    (?: (?: \d+ | [1-9]\d{{0,2}} (?:[,\ {_GROUPERS}]\d{{3}})+ ) (?:\.\d*)? | \.\d+ )
    (?: [eE][-+]?\d+ )?
    """,
    re.VERBOSE,
)
# This matches a suffix that scales a number, as in 12k, 3 million, 2G and 5Mtok.
_MULTIPLIER = re.compile(r" ?(?:[kKM](?![\w=:])|thousand|million|billion)|[GBT]\b|[kM](?=[a-z]{2})")
# These parts of a number stop a pattern such as `[\d.]+`: nan, inf, a sign, a separator, an exponent, k or M.
_NON_DIGIT_PARTS = re.compile(
    rf"(?<![\w.-])(?:[-+]?(?i:nan|inf|infinity)\b|[-+{_MINUS}](?=\.?\d))"
    rf"|(?<=\d)(?:[,{_GROUPERS}](?=\d{{3}})|[eE][-+]?(?=\d)|[kKM]\b)"
)


class MetricReading(NamedTuple):
    """A value, or else the reason why the printed text gives none."""

    printed: str
    value: Optional[float] = None
    problem: str = ""


class Metric:
    """Finds the last match of the user's pattern in a workload's output, using bounded memory."""

    def __init__(self, pattern: str) -> None:
        try:
            self.pattern = re.compile(pattern, re.MULTILINE)
        except re.error as error:
            raise InvalidInput(f"this Python cannot read the metric {pattern!r}: {error}") from None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = ""
        self._last: Optional[MetricReading] = None

    def feed(self, chunk: bytes) -> None:
        """Add output to the buffer. When the buffer is large, store its last reading and keep its end."""
        self._text += self._decoder.decode(chunk).replace("\r", "\n")
        if len(self._text) <= 4 * _WINDOW:
            return
        self.last()
        # The end is searched again with what follows it, since a chunk can stop in mid-number.
        line_break = self._text.rfind("\n", -2 * _WINDOW, -_WINDOW)
        self._text = self._text[line_break + 1 :] if line_break >= 0 else self._text[-_WINDOW:]

    def last(self) -> Optional[MetricReading]:
        """Read the last result in the output so far. None if the pattern has never matched."""
        match = _last_match(self.pattern, self._text)
        match = self._find_missed_result(match) or match
        if match:
            self._last = _read(match, self._text)
        return self._last

    def _find_missed_result(self, match: Optional[Match[str]]) -> Optional[Match[str]]:
        """Find a result after `match` that the pattern missed because it is not all digits, such as `nan`.

        Otherwise a job that ends by printing `nan` or `-3` would be judged by an earlier, healthy number.
        """
        start, end = (match.start(), match.end(1)) if match else (0, 0)
        # Overwrite signs, `nan` and the like with as many zeros, so that every position stays the same.
        as_digits = _NON_DIGIT_PARTS.sub(lambda oddity: "0" * len(oddity.group()), self._text[end:])
        later = _last_match(self.pattern, self._text[:end] + as_digits, start)
        return later if later and later.start(1) >= end else None


def _last_match(pattern: Pattern[str], text: str, start: int = 0) -> Optional[Match[str]]:
    """Return the last match from `start` on in which the first group captured something."""
    last = None
    for match in pattern.finditer(text, start):
        if match.group(1) is not None:
            last = match
    return last


def _read(match: Match[str], text: str) -> MetricReading:
    """Convert the number that the match captured to a float, or say why it is ambiguous or not finite.

    The capture is first widened to the whole printed number, so that 234 is not read out of 1,234.
    """
    captured = text[match.start(1) : match.end(1)].strip()
    start, end = _whole_number(match, text)
    # A pattern such as `[\d.,]+` also swallows the punctuation of a sentence.
    printed = text[start:end].strip().lstrip(",").rstrip(".,")
    plain = printed.replace(_MINUS, "-")
    if not re.search(r"\d", printed):
        return MetricReading(captured, problem="is not a finite number")

    multiplier = _MULTIPLIER.match(text, end)
    # `12k` is refused, unless the pattern spells out the `k` and so takes it as part of the unit.
    if multiplier and not _pattern_requires(match, multiplier.end() - 1, substitutes=("", "k", "M")):
        problem = "has a multiplier; print the plain number, or put the letter after the metric's group"
        return MetricReading(printed + multiplier.group(), problem=problem)

    # Widening may have joined two numbers: across a space, or across a comma that the pattern spells out.
    joins_by_space = " " in printed and " " not in captured
    crosses_comma = (
        end > match.end(1) and text[match.end(1)] == "," and _pattern_requires(match, match.end(1))
    )
    if joins_by_space or crosses_comma or not _UNAMBIGUOUS_NUMBER.fullmatch(plain):
        problem = "is not clearly one number; print it like 1234.5, or make the metric match its neighbours"
        return MetricReading(printed, problem=problem)

    value = float(re.sub(f"[, {_GROUPERS}]", "", plain))
    if not is_usable(value):
        return MetricReading(printed, problem="is not a finite number")
    return MetricReading(printed, value)


def _whole_number(match: Match[str], text: str) -> Tuple[int, int]:
    """Return the start and end of the whole printed number, of which the match may have captured a part."""
    start, end = match.span(1)
    left, right = max(0, start - _CONTEXT), end + _CONTEXT
    if _number_starts_at_capture(match):
        left = start
    # Blank out colour codes, whose digits are no number, and keep every position the same.
    context = _COLOUR.sub(lambda code: ";" * len(code.group()), text[left:right])
    if _number_ends_at_capture(match):
        context = context[: end - left]
    for number in _NUMBER_IN_ANY_NOTATION.finditer(context):
        if left + number.start() < match.end(1) and left + number.end() > match.start(1):
            start, end = min(start, left + number.start()), max(end, left + number.end())
    return start, end


def _number_starts_at_capture(match: Match[str]) -> bool:
    """Whether the user's pattern shows that the text before the capture is not part of the number.

    That is so if the pattern spells out the separator, such as the comma in `epoch 1,(...)`.
    """
    before = match.start(1) - 1
    if before < 0:
        return False
    if before and match.string[before] == " ":
        # A space alone proves nothing, so the pattern must also require the character before the space.
        return _pattern_requires(match, before - 1, substitutes=("x",))
    # These characters can join the parts of one number, as in 1,234 or 1:23 or 1m23, or be its sign.
    return match.string[before] in ",:-hm" and _pattern_requires(match, before)


def _number_ends_at_capture(match: Match[str]) -> bool:
    """Whether the user's pattern shows that the digits after the capture are another number, as in CSV."""
    start, end = match.span(1)
    following = match.string[end : end + _CONTEXT]
    # A space and a digit start another number only if the pattern asks for that digit.
    if re.match(r" \d", following):
        return _pattern_requires(match, end + 1, substitutes=("x",))
    if not following.startswith(","):
        return False
    # A field that the pattern starts at a comma also ends at one.
    if match.string[:start].endswith(",") and _pattern_requires(match, start - 1):
        return True
    # Text such as `,5.1`, `,25.1` or `,1234,5` cannot follow a decimal comma or a thousands separator.
    next_is_own_number = re.match(r",(\d|\d{4,})[.,]\d|,\d\d\.\d", following)
    return bool(next_is_own_number) and _pattern_requires(match, end)


def _pattern_requires(match: Match[str], index: int, substitutes: Tuple[str, ...] = (";",)) -> bool:
    """Whether the user's pattern demands the character at `index` of the matched text.

    To find out, replace that character with each substitute, and see whether the pattern still matches.
    """
    text = match.string
    for substitute in set(substitutes) - {text[index]}:
        other = match.re.match(text[:index] + substitute + text[index + 1 :], match.start())
        if other and other.start(1) == match.start(1):
            return False
    return True
