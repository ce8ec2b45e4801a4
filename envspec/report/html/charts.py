"""The geometry of the page's charts. The template draws it."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from envspec.core.findings import Json, Measurement
from envspec.core.wording import figure, join_present
from envspec.model import Report

Tick = tuple[float, str]  # a position and its label

WIDTH, LEFT, RIGHT, TOP = 480, 52, 24, 10
_AXIS = 36  # below the plot, for ticks and the axis's title
_CURVE_HEIGHT, _TIMELINE_HEIGHT = 230, 130


class Bar(NamedTuple):
    """Lengths are percentages of the longest of the three."""

    value: float
    baseline: float | None
    data_sheet: float | None


class Series(NamedTuple):
    """Data, in its own units."""

    name: str
    style: str  # a class in page.css
    points: Sequence[tuple[float, float | None]]  # None is a gap
    describe_x: Callable[[float], str] | None = None  # words an x for the tip of a dot; with None, no dots


class ChartLine(NamedTuple):
    """A Series in the chart's coordinates."""

    name: str
    style: str
    path: str
    dots: list[tuple[float, float, str]]


class Chart(NamedTuple):
    title: str
    x_title: str
    height: int
    floor: float
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[ChartLine]


class _Scale(NamedTuple):
    """From the data's units to the chart's coordinates."""

    first_x: float
    x_span: float
    top_y: float  # the value at the top of the plot
    floor: float  # the coordinate of 0, which is the largest since y grows downwards

    def x(self, value: float) -> float:
        return LEFT + (value - self.first_x) / self.x_span * (WIDTH - LEFT - RIGHT)

    def y(self, value: float) -> float:
        return self.floor - min(value / self.top_y, 1) * (self.floor - TOP)


def bar(measurement: Measurement) -> Bar | None:
    """Scale a measurement beside its baseline and the GPU's data-sheet peak. None if it has neither."""
    baseline = measurement.baseline or 0
    data_sheet = measurement.extra.get("data_sheet") or 0
    longest = max(measurement.value, baseline, data_sheet)
    if baseline == data_sheet == 0 or longest <= 0:
        return None
    scale = 100 / longest
    return Bar(
        value=max(measurement.value, 0) * scale,
        baseline=baseline * scale if baseline else None,
        data_sheet=data_sheet * scale if data_sheet else None,
    )


def curves(report: Report) -> Iterator[Chart]:
    """Chart each measurement that was taken at several message sizes, or on several numbers of devices."""
    for measurement in report.measurements or ():
        curve = measurement.extra.get("curve") or []
        if len(curve) < 2:
            continue
        if "bytes" in curve[0]:
            yield _bandwidth_chart(measurement, curve)
        else:
            yield _scaling_chart(measurement, curve)


def pairs(report: Report) -> Iterator[Chart]:
    """Chart each measurement of a paired run: both sides, pair by pair."""
    for measurement in report.measurements or ():
        numbered = list(enumerate(measurement.extra.get("pairs", ()), start=1))
        if len(numbered) < 2:
            continue
        series = [
            Series(name, style, [(number, pair[side]) for number, pair in numbered], describe_x=str)
            for name, style, side in (("new", "measured", "after"), ("old", "reference", "before"))
        ]
        ticks = [(number, str(number)) for number, _ in numbered[:: math.ceil(len(numbered) / 8)]]
        yield _chart(join_present(", ", measurement.name, measurement.unit), "pair", series, ticks)


def _scaling_chart(measurement: Measurement, curve: Sequence[Json]) -> Chart:
    """Plot the value by the number of devices, beside perfect scaling from the first point."""
    points = [(point["devices"], point["value"]) for point in curve]
    per_device = curve[0]["value"] / curve[0]["devices"]
    measured = Series("measured", "measured", points, describe_x=str)
    ideal = Series("ideal", "reference", [(count, per_device * count) for count, _ in points])
    ticks = [(count, str(count)) for count, _ in points]
    return _chart(f"{measurement.name}: scaling, {measurement.unit}", "devices", [measured, ideal], ticks)


def _bandwidth_chart(measurement: Measurement, curve: Sequence[Json]) -> Chart:
    """Plot bandwidth by the logarithm of the message size, with at most seven ticks."""
    powers = [math.log2(point["bytes"]) for point in curve]
    points = [(power, point["value"]) for power, point in zip(powers, curve, strict=True)]
    series = [Series("measured", "measured", points, describe_x=_size)]
    if limit := measurement.extra.get("data_sheet"):
        series.append(Series("data sheet", "reference", [(powers[0], limit), (powers[-1], limit)]))
    ticks = [(power, _size(power)) for power in powers[:: math.ceil(len(powers) / 7)]]
    return _chart(f"{measurement.name}: bandwidth, {measurement.unit}", "message size", series, ticks)


def _size(power: float) -> str:
    """Write a size of 2 ** power bytes with its unit, such as "64 KiB"."""
    unit = min(int(power // 10), 3)
    return f"{2 ** (power - 10 * unit):.4g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def timelines(report: Report) -> Iterator[Chart]:
    """Chart a watched job: each GPU, and then its busiest thread."""
    timeline = report.extra.get("timeline")
    if not timeline or len(timeline["seconds"]) < 2:
        return
    seconds = timeline["seconds"]

    def series(name: str, style: str, percentages: Sequence[float | None]) -> Series:
        return Series(name, style, list(zip(seconds, percentages, strict=True)))

    # One scale for all, so that a GPU that holds little does not look full.
    most_mib = max((mib for gpu in timeline["gpus"] for mib in gpu["memory_mib"]), default=0)
    for gpu in timeline["gpus"]:
        busy = series("busy, %", "measured", gpu["utilization"])
        shares = [100 * mib / (most_mib or 1) for mib in gpu["memory_mib"]]
        memory = series(f"memory held, % of {figure(most_mib / 1024)} GiB", "reference", shares)
        title = f"GPU {gpu['index']}, {gpu['name']}: {gpu['pattern']}"
        yield _timeline_chart(title, [busy, memory], seconds[-1])
    if timeline.get("busiest_thread"):
        thread = series("% of a core", "measured", timeline["busiest_thread"])
        yield _timeline_chart("CPU: the job's busiest thread", [thread], seconds[-1])


def _timeline_chart(title: str, series: Sequence[Series], duration: float) -> Chart:
    # The last tick is the run's end, and one just before it would overlap it.
    times = [second for second in _round_steps(duration) if second < duration * 0.92]
    ticks = [(second, figure(second)) for second in (*times, duration)]
    return _chart(title, "seconds", series, ticks, levels=(0, 50, 100), height=_TIMELINE_HEIGHT)


def _round_steps(most: float) -> list[float]:
    """Return about four round numbers, from 0 to the first that is not below `most`."""
    if most <= 0:
        most = 1
    power = 10 ** math.floor(math.log10(most / 4))
    step = min(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor * 4 >= most)
    return [step * index for index in range(math.ceil(most / step) + 1)]


def _chart(
    title: str,
    x_title: str,
    series: Sequence[Series],
    ticks: Sequence[Tick],
    *,
    levels: Sequence[float] = (),
    height: int = _CURVE_HEIGHT,
) -> Chart:
    """Scale the series into a chart. `ticks` mark the x axis, and `levels` mark the y axis.

    By default the levels are round numbers that cover the data.
    """
    points = [point for line in series for point in line.points]
    if not levels:
        levels = _round_steps(max(y or 0 for _, y in points))
    xs = [x for x, _ in points] + [x for x, _ in ticks]
    scale = _Scale(first_x=min(xs), x_span=max(xs) - min(xs) or 1, top_y=levels[-1], floor=height - _AXIS)
    return Chart(
        title=title,
        x_title=x_title,
        height=height,
        floor=scale.floor,
        x_ticks=[(scale.x(x), label) for x, label in ticks],
        y_ticks=[(scale.y(y), _abbreviate(y)) for y in levels],
        lines=[_draw(line, scale) for line in series],
    )


def _draw(series: Series, scale: _Scale) -> ChartLine:
    """Make a series' SVG path, broken where a value is missing, and its dots with their tooltips."""
    path = ""
    for _, run in groupby(series.points, key=lambda point: point[1] is None):
        stroke = [f"{scale.x(x):.1f},{scale.y(y):.1f}" for x, y in run if y is not None]
        if stroke:
            # The first point is repeated, so that a lone sample between two gaps shows as a dot.
            path += "M" + "L".join([stroke[0], *stroke])
    dots = []
    for x, y in series.points:
        if series.describe_x and y is not None:
            dots.append((scale.x(x), scale.y(y), f"{series.describe_x(x)}: {figure(y)}"))
    return ChartLine(series.name, series.style, path, dots)


def _abbreviate(value: float) -> str:
    """Shorten an axis's label: 20k, 1.5M. Values below 10,000 stay whole."""
    for least, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if value >= least:
            return f"{value / unit:.4g}{suffix}"
    return f"{value:.4g}"
