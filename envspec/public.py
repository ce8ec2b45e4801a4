"""The Python interface, which `envspec` exports. It is kept for ever, so it shows no inner type."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from envspec.core.errors import EnvspecError, InvalidInput
from envspec.core.findings import EXIT_CODES
from envspec.model import Report
from envspec.report import FORMATS, document
from envspec.report.scrub import masked

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause. `Result.to_dict()` has its evidence and place too."""

    rule: str
    severity: Literal["error", "warning", "note"]
    message: str
    fix: str | None
    targets: tuple[str, ...]
    waived: bool


class Result:
    """What `check`, `audit` or `verify_image` found. Only they make one."""

    def __init__(self, _report: Report) -> None:
        self._report = masked(_report)

    def __repr__(self) -> str:
        return f"<envspec.Result {self.verdict}: {self._report.command} {self._report.subject!r}>"

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert envspec.audit(...)` can fail."""
        return self.verdict == "pass"

    @property
    def verdict(self) -> Literal["pass", "fail", "undecided", "invalid"]:
        return self._report.verdict

    @property
    def exit_code(self) -> int:
        """The exit code that the command line would give for this verdict."""
        return EXIT_CODES[self.verdict]

    @property
    def findings(self) -> tuple[Finding, ...]:
        names, findings = Finding.__dataclass_fields__, self._report.findings
        return tuple(Finding(**{name: getattr(finding, name) for name in names}) for finding in findings)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--format json` prints."""
        fields: dict[str, Any] = json.loads(self.render("json"))
        return fields

    def render(self, format: Literal["text", "json", "junit", "sarif", "markdown", "html"] = "text") -> str:
        if format not in FORMATS:
            raise ValueError(f"there is no format {format!r}; there are {', '.join(FORMATS)}")
        return document(format, [self._report])


def check(
    spec: StrPath | None = None,
    *,
    framework: str | None = None,
    python: str | None = None,
    cuda: str | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    matrix: StrPath | None = None,
) -> Result:
    """Pick a working stack, or say why there is none. Keywords replace the spec's keys."""
    from envspec.commands.check import check as run

    flags = {"framework": framework, "python": python, "cuda": cuda, "gpu": gpu, "driver": driver}
    return _result("check", spec, lambda: run(_path(spec), flags, _path(matrix)))


def audit(
    subject: StrPath,
    *,
    spec: StrPath | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    matrix: StrPath | None = None,
    offline: bool = False,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> Result:
    """Judge an image, an environment, a Dockerfile or a project's file, without running any of it."""
    from envspec.commands.audit import audit as run
    from envspec.subjects.subject import ReadOptions

    hardware = {"gpu": gpu, "driver": driver}
    reading = ReadOptions(offline=offline, extras=extras, groups=groups)
    reports = run([os.fspath(subject)], hardware, reading, spec=_path(spec), team_matrix=_path(matrix))
    # `run` is a generator, so its errors arise in `next`, where `_result` catches them.
    return _result("audit", subject, lambda: next(reports))


def verify_image(
    image: str,
    *,
    spec: StrPath | None = None,
    device: Literal["cuda", "cpu"] = "cuda",
    baseline: StrPath | None = None,
    against: str | None = None,
) -> Result:
    """Run the smoke and throughput tests in a container of the image, and in turns with one of `against`."""
    from envspec.commands.verify import verify as run

    def report() -> Report:
        if device not in ("cuda", "cpu"):
            raise InvalidInput(f"there is no device {device!r}", fix="use cuda or cpu")
        return run(_path(spec), image=image, device=device, baseline=_path(baseline), against=against)

    return _result("verify", image, report)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _result(command: str, subject: StrPath | None, run: Callable[[], Report]) -> Result:
    """Run a command. An error that ends it early is a Result too."""
    try:
        return Result(run())
    except EnvspecError as error:
        name = None if subject is None else os.fspath(subject)
        return Result(Report.of_error(error, command, name))
