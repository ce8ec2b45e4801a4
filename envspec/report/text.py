"""Reports as text, in core's layout with a terminal's colour and wrapping. Other formats share its words."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from envspec.core.findings import EXIT_CODES, Evidence, Measurement
from envspec.core.plaintext import printable
from envspec.core.text import Layout
from envspec.core.wording import join_present, plural
from envspec.model import Report
from envspec.report import overall
from envspec.report.identity import fold_libraries
from envspec.report.json import to_plain

_RED, _GREEN, _YELLOW, _CYAN = 31, 32, 33, 36
_COLOURS = {"pass": _GREEN, "undecided": _YELLOW, "warning": _YELLOW, "note": _CYAN}
_MOST_LINES_ABOVE_FIX = 10
# A line to be copied is left to the terminal to wrap, since a line end would break it.
_COMMAND_TO_COPY = r" +(envspec [a-z]+ --.*|docker [a-z]+ -.*|fix +ENV \S+)"


class _TerminalLayout(Layout):
    def __init__(self, width: int, colour: bool) -> None:
        self._width = width
        self._colour = colour

    def heading(self, word: str, rest: str) -> str:
        text = super().heading(word, rest)
        if not self._colour:
            return text
        return f"\x1b[1;{_COLOURS.get(word, _RED)}m{word}\x1b[0m{text.removeprefix(word)}"

    def evidence(self, rows: Sequence[Evidence]) -> str:
        """Put the fix before long evidence, so that it stays on the first screen."""
        has_fix = bool(rows) and rows[-1].label == "fix"
        if has_fix and super().evidence(rows[:-1]).count("\n") > _MOST_LINES_ABOVE_FIX:
            rows = [rows[-1], *rows[:-1]]
        return super().evidence(rows)

    def text_column(self, rows: Sequence[Evidence], indent: int) -> int:
        return min(super().text_column(rows, indent), self._width // 2)

    def paragraph(self, text: str, hanging: int = 4) -> str:
        wrapper = textwrap.TextWrapper(
            self._width, subsequent_indent=" " * hanging, break_long_words=False, break_on_hyphens=False
        )
        lines = super().paragraph(text, hanging).removesuffix("\n").split("\n")
        wrapped = [line if re.fullmatch(_COMMAND_TO_COPY, line) else wrapper.fill(line) for line in lines]
        return "\n".join(wrapped) + "\n"


def _layout(width: int | None, colour: bool = False) -> Layout:
    """Choose the layout. `width` is a terminal's, or None for a pipe or a file."""
    return Layout() if width is None else _TerminalLayout(width, colour)


def render(report: Report, *, width: int | None = None, colour: bool = False) -> str:
    findings = tuple(fold_libraries(report.findings))
    shown = to_plain(report)._replace(summary=summary(report), findings=findings)
    return _layout(width, colour).report(shown)


def tally(reports: Sequence[Report], *, width: int | None = None, colour: bool = False) -> str:
    """Return the closing text for several subjects: a table of their verdicts, and the overall verdict."""
    from envspec.core.secrets import mask  # These are late, since one report does not need them.
    from envspec.report.fleet import fleet_table

    table, conclusion = fleet_table(reports)
    cells = [[" ".join(printable(mask(cell)).split()) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    # The rows are indented, so that a subject's name cannot pose as a verdict.
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells]
    layout = _layout(width, colour)
    ending = layout.paragraph(mask(conclusion)) + layout.heading(
        overall(reports), f" {count_verdicts(reports)}"
    )
    return "\n" + "".join(lines) + ending


def document(reports: Sequence[Report]) -> str:
    pages = []
    for report in reports:
        # A file always opens with a verdict, which is how a later run knows that it may replace it.
        if report.verdict == "invalid":
            pages.append(Layout().heading("invalid", f" {report.command}"))
        pages.append(render(report))
    if len(reports) > 1:
        pages.append(tally(reports))
    return "".join(pages)


def information(report: Report, width: int | None) -> str:
    """Lay out the report of a command that only informs, and so has no verdict to give."""
    layout = _layout(width)
    heading = layout.paragraph(join_present(": ", report.subject, report.summary))
    return heading + layout.table(report.details, indent=2)


def count_verdicts(reports: Sequence[Report]) -> str:
    counts = Counter(report.verdict for report in reports)
    parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in EXIT_CODES if counts[verdict])
    return f"{len(reports)} subjects: {parts}"


def summary(report: Report) -> str:
    """Return the report's summary. If only `--fail-on warning` makes the report fail, add that reason."""
    counted = [finding for finding in report.findings if report.fails_on(finding)]
    if not counted or any(finding.fails for finding in counted):  # `fails` is true only of errors
        return report.summary
    reason = f"--fail-on warning counts {plural(len(counted), 'warning')}"
    return join_present(", but ", report.summary, reason)


def describe_change(measurement: Measurement) -> str:
    """Compare a measurement with its baseline: "6% worse"."""
    if not measurement.baseline:
        return ""
    change = measurement.value / measurement.baseline - 1
    if "pairs" in measurement.extra:  # The pairs were judged, and their ratio may differ from the medians'.
        change = measurement.extra["loss"]["estimate"] * (-1 if measurement.better == "higher" else 1)
    if abs(change) < 0.005:
        return "the same"
    direction = "higher" if change > 0 else "lower"
    return f"{abs(change):.0%} {'better' if direction == measurement.better else 'worse'}"
