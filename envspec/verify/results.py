"""What the probe printed, as a Report. It is copied, and never judged again."""

import json
import os
from dataclasses import replace
from typing import Any

from envspec.core.errors import Failed
from envspec.core.findings import Evidence, Finding, Json, Measurement, NotChecked, evidence_of
from envspec.core.privacy import private_values, redact
from envspec.core.wording import LIBRARY_TITLES, describe_exit
from envspec.model import Architecture, Capability, Fact, Gpu, GpuPackage, Report, Stack, Target
from envspec.probe.intervals import REGRESSED

_OUTPUT_SHOWN = 2000


class ProbeEnded(Failed):
    """The probe ended without the report that it owed."""

    def __init__(self, exit_code: int, stderr_tail: str) -> None:
        message = f"the probe {describe_exit(exit_code)} before it reported"
        # It is cut only after the values are hidden, since half a value would not be found.
        output = redact(stderr_tail.strip(), private_values(os.environ))[-_OUTPUT_SHOWN:]
        evidence = evidence_of(("output", output))
        super().__init__(Finding("job-failed", "error", message, evidence=evidence))
        self.exit_code, self.stderr_tail = exit_code, stderr_tail


def report_in(line: bytes) -> Json | None:
    """Parse the report in a line of the probe's output. A sitecustomize in the image may print there too."""
    start = line.find(b'{"schema": 1, ')
    if start < 0 or not line.rstrip().endswith(b"}"):
        return None
    fields: Json = json.loads(line[start:])
    return fields


def read_report(fields: Json) -> Report:
    """Convert the probe's JSON report to a Report. Fields that only one command has are left out."""
    stack = fields["stack"]
    frameworks = tuple(map(_read_framework, stack["frameworks"]))
    framework_names = {framework.name for framework in frameworks}
    gpu_builds = {package["name"]: _read_package(package) for package in stack.get("gpu_packages", ())}
    others = tuple(package for name, package in gpu_builds.items() if name not in framework_names)
    # A framework that is not among the GPU packages is a build for the CPU.
    frameworks = tuple(
        each if each.name in gpu_builds else replace(each, built_cuda=Fact(absent=True))
        for each in frameworks
    )
    return Report(
        command=fields["command"],
        subject=fields["subject"],
        digest=fields["digest"],
        targets=tuple(_read_target(**target) for target in fields["targets"]),
        device=fields["device"],
        findings=tuple(map(Finding.from_json, fields["findings"])),
        not_checked=tuple(NotChecked(**skipped) for skipped in fields["not_checked"]),
        stack=Stack(
            Fact(stack["python"]), frameworks, other_gpu_packages=others, matrix_status=stack["matrix_status"]
        ),
        measurements=tuple(map(Measurement.from_json, fields["measurements"])),
        summary=fields["summary"],
        details=tuple(Evidence(**row) for row in fields["details"]),
    )


def regressed_names(report: Report) -> list[str]:
    """Name the tests and workloads that were judged to be regressions."""
    compared = [each for each in report.measurements or () if "loss" in each.extra]
    return [each.name for each in compared if each.extra["loss"]["outcome"] == REGRESSED]


def _read_target(gpu: str | None, capability: str, **same_named_fields: Any) -> Target:
    return Target(gpu=Gpu(gpu, Capability.parse(capability)) if gpu else None, **same_named_fields)


def _read_package(fields: Json) -> GpuPackage:
    architectures = tuple(map(Architecture.parse, fields["architectures"]))
    return GpuPackage(
        name=fields["name"],
        version=fields["version"] or "",
        built_cuda=Fact(fields["cuda"]),
        architectures=Fact(architectures or None),
    )


def _read_framework(fields: Json) -> GpuPackage:
    architectures = tuple(map(Architecture.parse, fields["architectures"]))
    return GpuPackage(
        name=fields["name"],
        version=fields["version"],
        variant=fields["variant"],
        libraries={name: Fact(fields[name]) for name in LIBRARY_TITLES},
        architectures=Fact(architectures or None),
    )
