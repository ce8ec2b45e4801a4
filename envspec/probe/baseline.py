"""The baseline file, schema 1: samples, the hardware that gave them, and the stack that ran."""

import json
import os
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence

from ..core.errors import InvalidInput
from ..core.files import replace_file
from ..core.findings import Direction
from ..core.privacy import redact, shown_value
from ..core.variables import affects_gpu_work
from .intervals import is_usable
from .records import ShapeError, from_json, to_json

SCHEMA = 1
KIND = "envspec-baseline"
_MOST_BYTES = 16 << 20
_DAMAGE_FIX = "restore it, or remove it and save a new one with --save-baseline"


class NotSaved(Exception):
    """Saving would lose measurements. That shows only after the tests, whose report is still owed."""


class Hardware(NamedTuple):
    """What must be equal for two runs to be compared."""

    device: str
    models: List[str]
    count: int  # type: ignore[assignment]  # the stored name hides tuple.count
    machines: int

    def describe(self) -> str:
        models = " and ".join(self.models) or "GPU"
        models = models.replace(", 1 CPUs", ", 1 CPU")  # baselines hold the plural, and are matched by it
        machines = f" in {self.machines} machines" if self.machines > 1 else ""
        return f"{self.count} x {models}{machines}"


class Conditions(NamedTuple):
    """The circumstances of one save."""

    envspec_version: Optional[str]
    created: Optional[str]
    digest: Optional[str]
    stack: Mapping[str, str]
    control_conditions: Optional[str]  # the CPU and the Python that timed the control loop


class StoredMeasurement(NamedTuple):
    name: str
    unit: str
    better: Direction
    size: Optional[str]
    samples: Sequence[float]
    control: Optional[float]  # the seconds of one pass of the control loop, which gauges the CPU's speed
    conditions: Optional[Conditions] = None  # set if it was kept from an earlier save


class Baseline(NamedTuple):
    """Its own conditions are those of the last save."""

    schema: int
    kind: str
    envspec_version: Optional[str]
    created: Optional[str]
    digest: Optional[str]
    hardware: Hardware
    stack: Mapping[str, str]  # by a label such as `cuDNN`, `$VARIABLE` or `command of WORKLOAD`
    control_conditions: Optional[str]
    measurements: Sequence[StoredMeasurement]

    def conditions_of(self, measurement: StoredMeasurement) -> Conditions:
        """Give the conditions in which the measurement was taken, without any value that is private."""
        source = measurement.conditions or self
        conditions = Conditions._make(getattr(source, name) for name in Conditions._fields)
        return conditions._replace(stack=_without_private_values(conditions.stack))


def _without_private_values(stack: Mapping[str, str]) -> Dict[str, str]:
    """Mask what may be secret in commands and `$VARIABLE` rows. Drop variables that do not affect a GPU."""
    kept = {}
    for label, value in stack.items():
        if label.startswith("command of "):
            kept[label] = redact(value)
        elif not label.startswith("$"):
            kept[label] = value
        elif affects_gpu_work(label[1:]):
            kept[label] = shown_value(label[1:], value)
    return kept


def load(path: str) -> Baseline:
    fields = _read_json(path)
    if not isinstance(fields, dict) or fields.get("kind") != KIND:
        fix = "name a file that --save-baseline wrote, or a new one to save to"
        raise InvalidInput("this is not an envspec baseline", fix, path)
    schema = fields.get("schema")
    if isinstance(schema, int) and schema > SCHEMA:
        raise InvalidInput(f"a newer envspec wrote this baseline (schema {schema})", "upgrade envspec", path)
    try:
        baseline = from_json(Baseline, fields)
    except ShapeError as error:
        damaged = error.field
    else:
        if schema == SCHEMA and _are_sound(baseline.measurements):
            return baseline
        damaged = "measurements" if schema == SCHEMA else "schema"
    raise InvalidInput(f"the baseline is damaged at `{damaged}`", _DAMAGE_FIX, path)


def _read_json(path: str) -> Any:
    """Parse a baseline's file. If it is not JSON, raise for a damaged baseline, and else give None."""
    try:
        with open(path, "rb") as stream:
            content = stream.read(_MOST_BYTES)
        return json.loads(content.decode("utf-8-sig"))
    except OSError as error:
        fix = "save one with --save-baseline"
        raise InvalidInput(f"cannot read the baseline: {error.strerror}", fix, path) from None
    except (ValueError, RecursionError):
        # Only a file that began as a baseline gets the advice to remove it.
        if f'"kind": "{KIND}"'.encode() in content[:100]:
            raise InvalidInput("the baseline is damaged: it is not JSON", _DAMAGE_FIX, path) from None
        return None


def _are_sound(measurements: Sequence[StoredMeasurement]) -> bool:
    """Whether there are measurements, each with a unique name and values that a real run could give."""
    for measurement in measurements:
        if measurement.better not in ("higher", "lower"):
            return False
        if not measurement.samples or not all(map(is_usable, measurement.samples)):
            return False
        control_loop_seconds = measurement.control
        if control_loop_seconds is not None and not 1e-9 < control_loop_seconds < 1e3:
            return False
    names = {measurement.name for measurement in measurements}
    return 0 < len(names) == len(measurements)


def refuse_to_overwrite(path: str) -> None:
    """Raise unless `path` can be written, and is new, empty or a sound baseline.

    It is called before the tests, to waste no GPU time.
    """
    _load_replaced(path)
    if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        raise InvalidInput("cannot write the baseline: its folder is missing or read-only", path=path)


def _load_replaced(path: str) -> Optional[Baseline]:
    """Load the baseline that saving to `path` would replace, or None. Raise if anything else is there."""
    # `spec.yaml/` and `missing/../spec.yaml` do not exist, and yet saving to them would replace the spec.
    target = os.path.realpath(path)
    if not (os.path.exists(target) or os.path.exists(path)):
        return None
    if not os.path.isfile(target):
        raise InvalidInput("cannot write the baseline: this is not a regular file", path=path)
    return load(path) if os.path.getsize(target) else None


def save(path: str, baseline: Baseline) -> str:
    """Store a run's measurements beside the file's others, and return a line for the report."""
    fields, kept_names = to_json(baseline), []
    stored = _load_replaced(path)
    if stored:
        renewed = {measurement.name for measurement in baseline.measurements}
        for old, as_written in zip(stored.measurements, _read_json(path)["measurements"]):
            if old.name not in renewed:
                kept_names.append(old.name)
                # Store the old conditions with the measurement, since this run's replace the file's.
                fields["measurements"].append(
                    {**as_written, "conditions": to_json(stored.conditions_of(old))}
                )
    names = ", ".join(kept_names)
    if stored and kept_names and stored.hardware != baseline.hardware:
        there, here = stored.hardware.describe(), baseline.hardware.describe()
        raise NotSaved(
            f"saving the baseline: {path} is from {there}, and this run on {here} would lose its {names}. "
            "Save to another file, or remove that one first"
        )
    try:
        replace_file(path, json.dumps(fields, indent=1).encode() + b"\n")
    except OSError as error:
        raise InvalidInput(f"cannot write the baseline: {error.strerror}", path=path) from None
    return f"saved to {path}, which keeps its earlier {names}" if kept_names else f"saved to {path}"
