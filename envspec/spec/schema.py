"""The spec, schema 1."""

from __future__ import annotations

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from envspec.core.errors import did_you_mean
from envspec.knowledge.rules import catalogue
from envspec.probe.catalogue import UNITS
from envspec.spec.requirements import is_path
from envspec.spec.validation import InvalidValue, OneOrMore, Section
from envspec.spec.values import (
    NO_FRAMEWORK,
    VOLUME,
    Command,
    Driver,
    Fraction,
    FrameworkValue,
    Number,
    Platform,
    Range,
    Seconds,
    Text,
    Volume,
    matching,
)

IMAGE_NAME = r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?"
# A spec's folders go in front of the image's own in these.
EXTENDED_PATHS = ("PATH", "LD_LIBRARY_PATH")
# In these, an empty element means the current folder.
_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_SEARCH_PATHS = {*EXTENDED_PATHS, "PYTHONPATH", "LIBRARY_PATH", *_INCLUDE_PATHS}


def is_in_search_path(name: str, folders: str, actual: str | None) -> bool:
    """Whether `name` is a search path whose `actual` value holds `folders`, in order and together."""
    if not name.endswith("PATH"):
        return False
    # Empty elements do not count, since they are dropped from the spec's value too.
    elements = _join_folders((actual or "").split(":"))
    return f":{folders}:" in f":{elements}:"


def _join_folders(folders: list[str]) -> str:
    return ":".join(folder for folder in folders if folder)


def _require_schema_one(text: str) -> str:
    if text != "1":
        raise InvalidValue(f"this envspec reads schema 1, not {text!r}", "upgrade envspec")
    return text


def _check_index(url: str) -> str:
    if re.match(r"\w+://[^/]*@", url):
        fix = "put it in ~/.netrc, and build with --secret id=netrc"
        raise InvalidValue("the address holds a credential", fix)
    if not re.fullmatch(r"https?://[\w.\[\]:-]+(/[\w.~%+:@=/-]*)?", url, re.ASCII):
        raise InvalidValue("this is not the http(s) address of a package index")
    return url


def _check_requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import, and often unused

    if text.lstrip().startswith(("<", ">", "=", "!", "~")):
        fix = 'quote the whole requirement, as in ["numpy>=1.24,<2"]'
        raise InvalidValue(f"YAML split a requirement at its comma, leaving {text!r}", fix)
    if re.fullmatch(r"(git\+)?https?://\S+", text.strip()) or is_path(text.strip()):
        return text.strip()
    try:
        Requirement(text)
    except InvalidRequirement:
        raise InvalidValue("this is not a pip requirement", "write it like numpy or numpy>=1.24") from None
    return text.strip()


def _parse_date(value: Any) -> date:
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        return date.fromisoformat(value)
    raise InvalidValue(f"{value!r} is not a date", "write it like 2027-06-01")


def _require_waivable(rule: str) -> str:
    rules = catalogue()
    if rule not in rules:
        fix = did_you_mean(rule, rules) or "`envspec rules` lists them"
        raise InvalidValue(f"there is no rule {rule!r}", fix)
    if not rules[rule].waivable:
        raise InvalidValue(f"{rule} cannot be waived", "remove the waiver")
    return rule


def _check_conda_package(text: str) -> str:
    from rattler import MatchSpec  # slow to import, and often unused
    from rattler.exceptions import InvalidMatchSpecError

    if "::" in text.removeprefix("conda-forge::") or "/" in text:
        raise InvalidValue("packages come from conda-forge alone", "remove the channel")
    try:
        MatchSpec(text)
    except InvalidMatchSpecError:
        raise InvalidValue("this is not a conda package", "write it like ffmpeg or ffmpeg=7") from None
    return text.removeprefix("conda-forge::").strip()


def single_ports(text: str) -> list[str]:
    """The ports of `8000`, `53/udp` or `8000-8002`, as an image lists them. Empty for any other text."""
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?(?:/(tcp|udp|sctp))?", text, re.ASCII)
    if match is None:
        return []
    first, last = int(match[1]), int(match[2] or match[1])
    if first < 1 or last > 65535:
        return []
    return [f"{port}/{match[3] or 'tcp'}" for port in range(first, last + 1)]


def _check_port(text: str) -> str:
    if not single_ports(text):
        raise InvalidValue(f"{text!r} is not a port", "write it like 8000, 53/udp or 8000-8010")
    return text


def _check_step(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise InvalidValue("a step needs a command, and cannot hold a NUL")
    return text.strip()


Count = Annotated[int, Field(ge=1, le=100_000)]
AptPackage = Annotated[
    Text, matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:\w+)?(=[\w.+:~*-]+)?", "an apt package")
]
EnvName = Annotated[str, matching(r"[A-Za-z_]\w*", "the name of an environment variable")]
EnvValue = Annotated[Text, BeforeValidator(lambda value: "" if value is None else value)]
ValueOrCallers = Annotated[
    Text | None, BeforeValidator(lambda value: None if value in ("null", "~") else value)
]
# A backslash that ended a Dockerfile's line would join the next one to it.
Folder = Annotated[Text, matching(r"/(.*[^\\ ])?", "an absolute path", "write it like /app")]
_ACCOUNT = r"(\d{1,9}|[a-z_][a-z0-9_-]{0,31})"
User = Annotated[Text, matching(f"{_ACCOUNT}(:{_ACCOUNT})?", "a USER or USER:GROUP, by name or by number")]
ImageName = Annotated[Text, matching(IMAGE_NAME, "an image name")]
IndexUrl = Annotated[Text, AfterValidator(_check_index)]
Package = Annotated[Text, AfterValidator(_check_requirement)]
CondaPackage = Annotated[Text, AfterValidator(_check_conda_package)]
Port = Annotated[Text, AfterValidator(_check_port)]
ShellStep = Annotated[str, AfterValidator(_check_step)]
LabelName = Annotated[str, matching(r"[A-Za-z0-9][\w./-]*", "the name of a label")]
SetName = Annotated[Text, matching(r"[A-Za-z0-9][\w.-]*", "the name of an extra or a group")]
VolumeValue = Annotated[Text, matching(VOLUME, "a volume", "write it like ./models:/models or data:/data:ro")]
RuleId = Annotated[Text, AfterValidator(_require_waivable)]
Date = Annotated[date, BeforeValidator(_parse_date)]


class TargetSpec(Section):
    name: Text | None = Field(None, description="What findings call this target.")
    gpu: Text | None = Field(None, description="A model (H100, RTX 4090) or a capability (sm_86).")
    instance: Text | None = Field(None, description="An AWS, GCP or Azure instance type, in place of gpu.")
    count: Count | None = Field(None, description="How many GPUs one job uses.")
    driver: Driver | None = Field(None, description="The oldest driver that it must run on.")

    @field_validator("gpu", "instance", mode="before")
    @classmethod
    def _refuse_list(cls, value: Any) -> Any:
        if isinstance(value, list):
            fix = "list a mixed fleet as `targets: [{gpu: H100}, {gpu: A100}]`"
            raise InvalidValue("expected one name", fix)
        return value

    @model_validator(mode="after")
    def _refuse_gpu_with_instance(self) -> TargetSpec:
        if self.gpu and self.instance:
            raise InvalidValue("`gpu` and `instance` are both given", "keep one of them", keys=("instance",))
        return self


class Copy(Section):
    source: Text = Field(alias="from", min_length=1, description="A file or folder, relative to the spec.")
    to: Annotated[Text, matching(r"/.*", "an absolute path", "write it like /app")]


class ProjectSpec(Section):
    path: Text = Field(
        ".", min_length=1, description="Its folder, or one of its files, relative to the spec."
    )
    extras: OneOrMore[SetName] = Field((), description="Its optional dependencies to install.")
    groups: OneOrMore[SetName] = Field((), description="Its dependency groups to install. None by default.")


def _path_as_section(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class Waiver(Section):
    rule: RuleId = Field(description="An id from `envspec rules`.")
    target: OneOrMore[Text] = Field((), description="Targets' names, instances or GPUs. All by default.")
    reason: Text = Field(min_length=1)
    expires: Date | None = Field(None, description="It counts again then.")


class Floor(Section):
    min: Number | None = Field(None, ge=0, description="The lowest result that passes, in the test's unit.")


class Workload(Section):
    name: Text = Field(min_length=1)
    command: Command
    metric: str | None = Field(
        None,
        description="A regular expression with one group. The last match counts. With none, it is timed.",
    )
    better: Literal["higher", "lower"] = "higher"
    min: Number | None = None
    max: Number | None = None
    timeout: Seconds = Field(600.0, description="Such as 90s or 5m.")
    unit: Text = Field("", max_length=40, description="What reports call the metric's unit: tokens/s.")
    env: dict[EnvName, ValueOrCallers] = Field(
        default_factory=dict, description="Variables, taken literally. One with no value is the caller's."
    )
    volumes: OneOrMore[VolumeValue] = Field((), description="To mount, such as ./models:/models:ro.")

    @field_validator("metric")
    @classmethod
    def _require_one_group(cls, metric: str | None) -> str | None:
        if metric is None:
            return None
        try:
            groups = re.compile(metric).groups
        except re.error as error:
            raise InvalidValue(f"this is not a regular expression: {error}") from None
        if groups != 1:
            fix = r"write it like 'loss: ([\d.]+)'"
            raise InvalidValue("it needs exactly one group, round the number", fix)
        return metric

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Workload:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InvalidValue("`min` is above `max`, so no result could pass", keys=("min",))
        says_higher = "better" in self.model_fields_set and self.better == "higher"
        if says_higher and not self.metric:
            message = "with no `metric` the result is its seconds, where lower is better"
            raise InvalidValue(message, "add a metric", keys=("better",))
        if self.unit not in ("", "s") and not self.metric:
            raise InvalidValue("with no `metric` the result is in seconds", "add a metric", keys=("unit",))
        return self


class Verify(Section):
    max_regression: Fraction = Field(0.1, description="How far below a baseline a result may fall: 10%.")
    tests: dict[str, Floor] = Field(default_factory=dict, description="Floors for the built-in tests.")
    workloads: OneOrMore[Workload] = Field((), description="Commands to run and measure in the image.")

    @field_validator("tests")
    @classmethod
    def _require_built_in_names(cls, tests: dict[str, Floor]) -> dict[str, Floor]:
        for name in tests:
            if name not in UNITS:
                fix = did_you_mean(name, UNITS) or f"the tests are {', '.join(UNITS)}"
                raise InvalidValue(f"there is no built-in test {name!r}", fix, keys=(name,))
        return tests

    @field_validator("workloads")
    @classmethod
    def _require_distinct_names(cls, workloads: tuple[Workload, ...]) -> tuple[Workload, ...]:
        names = [workload.name for workload in workloads]
        for index, name in enumerate(names):
            if name in UNITS:
                raise InvalidValue(f"{name!r} is the name of a built-in test", "rename it", (index, "name"))
            if name in names[:index]:
                raise InvalidValue(f"two workloads are named {name!r}", "rename one", (index, "name"))
        return workloads

    @field_validator("workloads")
    @classmethod
    def _require_agreeing_volumes(cls, workloads: tuple[Workload, ...]) -> tuple[Workload, ...]:
        mounted: dict[str, Volume] = {}
        for index, workload in enumerate(workloads):
            for volume in map(Volume.parse, workload.volumes):
                if mounted.setdefault(volume.target, volume) != volume:
                    fix = "the workloads share one container, so use another path"
                    raise InvalidValue(f"two volumes differ at {volume.target}", fix, (index, "volumes"))
        return workloads


class Spec(TargetSpec):
    """An envspec spec: a framework or packages, where they must run, and what else the image holds."""

    schema_version: Annotated[Text, AfterValidator(_require_schema_one)] = Field("1", alias="schema")
    name: Text | None = Field(None, description="The image's name, for its label.")
    framework: FrameworkValue = Field(
        NO_FRAMEWORK, description="torch, tensorflow or jax, with a PEP 440 range. By default, the packages'."
    )
    python: Range | None = Field(None, description="A prefix (3.11) or a range.")
    cuda: Range | None = Field(None, description="A prefix (12, 12.4) or a range.")
    cudnn: Range | None = Field(None, description="A prefix (9, 9.1) or a range.")
    nccl: Range | None = Field(None, description="A prefix (2.21) or a range.")
    platform: Platform | None = Field(None, description="linux/amd64 (the default) or linux/arm64.")
    targets: OneOrMore[TargetSpec] = Field((), description="A mixed fleet, in place of gpu and driver.")
    base: ImageName | None = Field(None, description="The base image.")
    index: IndexUrl | None = Field(None, description="The package index.")
    project: Annotated[ProjectSpec | None, BeforeValidator(_path_as_section)] = Field(
        None, description="A Python project, which is installed on the pins of its own lock."
    )
    packages: OneOrMore[Package] = Field((), description="From pip: names, addresses and local paths.")
    requirements: OneOrMore[Text] = Field((), description="Requirements files, relative to the spec.")
    overrides: OneOrMore[Package] = Field((), description="Pins that replace what other packages ask for.")
    conda: OneOrMore[CondaPackage] = Field((), description="From conda-forge.")
    apt: OneOrMore[AptPackage] = Field((), description="Packages from the base's distribution.")
    jit: bool = Field(False, description="Add the C compiler and headers that torch.compile and Triton need.")
    nvcc: bool = Field(False, description="Add the matching CUDA compiler, for building extensions.")
    env: dict[EnvName, EnvValue] = Field(default_factory=dict, description="Variables, taken literally.")
    build_env: dict[EnvName, EnvValue] = Field(default_factory=dict, description="For building from source.")
    run: OneOrMore[ShellStep] = Field((), description="Shell steps, after the packages.")
    copies: OneOrMore[Copy] = Field((), alias="copy", description="Files to put in the image.")
    user: User | None = Field(None, description="Who the image runs as.")
    workdir: Folder | None = Field(None, description="Where the command starts.")
    command: Command = Field((), description="The image's default command.")
    entrypoint: Command = Field((), description="The program that gets the command as its arguments.")
    expose: OneOrMore[Port] = Field((), description="The ports that it listens on.")
    healthcheck: Command = Field((), description="A command that succeeds while the container is well.")
    labels: dict[LabelName, EnvValue] = Field(default_factory=dict, description="The image's labels.")
    verify: Verify = Field(default_factory=Verify)
    waivers: OneOrMore[Waiver] = Field((), description="Findings that are accepted, and why.")

    @field_validator("env", "build_env")
    @classmethod
    def _drop_empty_path_elements(cls, env: dict[str, str]) -> dict[str, str]:
        # An empty element of a search path would mean the current folder.
        cleaned = dict(env)
        for name in env.keys() & _SEARCH_PATHS:
            # The loader also splits at a semicolon.
            separator = "[:;]" if name == "LD_LIBRARY_PATH" else ":"
            cleaned[name] = _join_folders(re.split(separator, env[name]))
            if name in EXTENDED_PATHS and not cleaned[name]:  # Nothing is left to add to the image's own.
                del cleaned[name]
        return cleaned

    @model_validator(mode="after")
    def _require_something_to_install(self) -> Spec:
        if not (self.framework.name or self.has_packages):
            fix = "add a line such as `framework: torch==2.5.1`, `packages: [vllm]` or `project: .`"
            raise InvalidValue("the spec names no `framework`, `project`, `packages` or `requirements`", fix)
        return self

    @property
    def has_packages(self) -> bool:
        """Whether it asks for Python packages beside its framework."""
        return bool(self.project or self.packages or self.requirements)

    @model_validator(mode="after")
    def _refuse_hardware_beside_targets(self) -> Spec:
        for key in ("gpu", "instance", "count", "driver"):
            if self.targets and getattr(self, key) is not None:
                fix = "move it into each target"
                raise InvalidValue(f"`{key}` cannot stand beside `targets`", fix, keys=(key,))
        return self
