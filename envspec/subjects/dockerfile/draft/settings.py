"""Carries (writes) a Dockerfile's variables, commands, ports, labels and copies into a drafted spec."""

import json
import posixpath
import re
from contextlib import suppress

from envspec.core.variables import SUPPLIED_BY_A_GENERATED_IMAGE, is_listed
from envspec.spec.schema import EXTENDED_PATHS
from envspec.subjects.dockerfile.context import path_below
from envspec.subjects.dockerfile.draft.notes import Notes
from envspec.subjects.dockerfile.expansion import UNKNOWN, expand, known
from envspec.subjects.dockerfile.state import BuildStep, Copied
from envspec.subjects.dockerfile.syntax import split_pairs
from envspec.subjects.drafting import (
    is_private_command,
    is_private_label,
    on_generated_path,
    own_folders,
    uses_own_environment,
)

_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|t[gbx]z2?)$")  # ADD unpacks these.
_INSTALLER = re.compile(r"/(uvx?|micromamba|pixi)$")
_PYTHON_FOLDER = re.compile(
    r"/usr/local(/bin)?|.*/(\.local|lib/python[\d.]+(/\w+-packages)?|wheel\w*|dist)|.*\.whl"
)


def carry_settings(notes: Notes) -> None:
    """Carry ENV, HEALTHCHECK, ENTRYPOINT, CMD, EXPOSE and labels. List VOLUME and the like as left out."""
    _carry_variables(notes)
    last = {step.instruction.keyword: step for step in notes.image.steps}
    if "HEALTHCHECK" in last:
        _carry_health_check(notes, last["HEALTHCHECK"])
    _carry_start(notes, last.get("ENTRYPOINT"), last.get("CMD"))
    for step in notes.image.steps:
        keyword, line, text = step.instruction.keyword, step.instruction.line, step.instruction.text.value
        if keyword == "EXPOSE":
            for port in _expanded(step, text).split():
                notes.add("expose", port.lower(), line)
        elif keyword == "MAINTAINER":
            _carry_label(notes, step, "maintainer", text, line)
        elif keyword == "LABEL":
            for pair in split_pairs(step.instruction, step.escape):
                _carry_label(notes, step, _expanded(step, pair.name), _expanded(step, pair.value), pair.line)
        elif keyword in ("VOLUME", "STOPSIGNAL", "ONBUILD"):
            notes.leave_out(line, f"{keyword}, for which a spec has no key")


def _expanded(step: BuildStep, word: str) -> str:
    """Expand the step's variables in a word. A variable that the step lacks becomes UNKNOWN."""
    return expand(word, lambda name: step.variables.get(name, UNKNOWN), step.escape)


def _carry_variables(notes: Notes) -> None:
    """Carry the ENV values that are safe to show and do not depend on the base."""
    image = notes.image
    for name, line in image.env_lines.items():
        value = image.env[name]
        holds_credential = notes.build.mask.finds_secret(value)
        if SUPPLIED_BY_A_GENERATED_IMAGE.fullmatch(name) and not holds_credential:
            continue
        if holds_credential or not is_listed(name):  # Only listed variables are known to be harmless.
            notes.leave_out(line, f"the variable {name}, whose value may be private")
        elif name in (*EXTENDED_PATHS, "PYTHONPATH"):
            inherited = [UNKNOWN, *image.base_env.get(name, "").split(":")]
            folders = [folder for folder in own_folders(value, notes.prefixes) if folder not in inherited]
            if not all(map(known, folders)):
                notes.leave_out(line, f"a folder of {name}, which depends on the base")
            if any(map(known, folders)):
                notes.put("env", name, ":".join(filter(known, folders)), line)
        elif not known(value):
            notes.leave_out(line, f"{name}, which depends on the base")
        elif value != "compute,utility":  # A generated image sets these driver capabilities itself.
            notes.put("env", name, value, line)


def _carry_label(notes: Notes, step: BuildStep, name: str, value: str, line: int) -> None:
    """Add a label to the spec, or list it as left out if its value is unknown or may be private."""
    if not known(name + value):
        notes.leave_out(line, f"the label {name}, whose value only a build gives")
    elif not notes.may_write(value) or is_private_label(name, value, {**notes.image.env, **step.variables}):
        notes.leave_out(line, f"the label {name}, whose value may be private")
    else:
        notes.put("labels", name, value, line)


def _carry_start(notes: Notes, entry: BuildStep | None, command: BuildStep | None) -> None:
    """Carry ENTRYPOINT and CMD, both or neither, since one may be the other's arguments."""
    entry_words, command_words = (_words_of(step) if step else [] for step in (entry, command))
    if entry and command:
        # Docker ignores CMD after an ENTRYPOINT in shell form, and drops one that an earlier stage set.
        is_inherited = command.stage is not entry.stage and command.instruction.line < entry.instruction.line
        if entry.instruction.exec_form is None or is_inherited:
            command_words = []
    line = max((step.instruction.line for step in (entry, command) if step), default=0)
    if not _may_write_command(notes, [*entry_words, *command_words], "command", line):
        return
    if entrypoint := on_generated_path(entry_words, notes.prefixes):
        notes.values |= {"entrypoint": entrypoint, "command": command_words}
    else:
        notes.values["command"] = on_generated_path([*entry_words, *command_words], notes.prefixes)


def _words_of(step: BuildStep) -> list[str]:
    """The words that a CMD or ENTRYPOINT runs. In shell form, they start with the shell."""
    exec_form = step.instruction.exec_form
    return [*step.shell, step.instruction.text.value] if exec_form is None else list(exec_form)


def _may_write_command(notes: Notes, words: list[str], title: str, line: int) -> bool:
    """Whether a command may go into the spec. If it may hold a credential, list it as left out instead.

    Also add a note if the command names one of the old image's Python environments.
    """
    if not notes.may_write(" ".join(words)) or is_private_command(words, notes.image.env):
        notes.leave_out(line, f"the {title}, which may hold a credential")
        return False
    if uses_own_environment(" ".join(on_generated_path(words, notes.prefixes)), notes.prefixes):
        notes.leave_out(
            line, f"the environment that the {title} names: a generated image has its own on PATH"
        )
    return True


def _carry_health_check(notes: Notes, step: BuildStep) -> None:
    """Carry the command of HEALTHCHECK, and list its options, such as --interval, as left out."""
    instruction = step.instruction
    kind, text = [*instruction.text.value.split(maxsplit=1), ""][:2]
    if kind.upper() != "CMD":  # `HEALTHCHECK NONE` has no command.
        return
    words = ["/bin/sh", "-c", text]
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list):
            words = list(map(str, listed))
    if _may_write_command(notes, words, "health check", instruction.line):
        notes.values["healthcheck"] = on_generated_path(words, notes.prefixes)
    if options := [f"--{name}" for name, _ in instruction.flags]:
        notes.leave_out(
            instruction.line, f"the health check's {', '.join(options)}: it gets Docker's defaults"
        )


def carry_copies(notes: Notes) -> None:
    """Carry each COPY and ADD from the build context. List heredocs and COPY --from as left out."""
    for step in notes.image.steps:
        instruction = step.instruction
        if instruction.keyword in ("COPY", "ADD") and instruction.heredocs:
            notes.leave_out(instruction.line, f"the file that {instruction.keyword} writes from a heredoc")
        for copied in step.copies:
            if instruction.flag("from"):
                _note_copy_from_stage(notes, step, copied)
            else:
                _carry_copy(notes, step, copied)


def _note_copy_from_stage(notes: Notes, step: BuildStep, copied: Copied) -> None:
    """List a COPY --from as left out, unless it copies an installer or packages that the spec installs."""
    source = posixpath.normpath(f"/{copied.source.lstrip('/')}").removesuffix("/*")
    holds_packages = False
    for stage in filter(notes.takes_from, step.sources):
        prefixes = [
            prefix for prefix in [*stage.environments, stage.conda_root] if prefix and prefix != "/usr"
        ]
        holds_packages = bool(_PYTHON_FOLDER.fullmatch(source)) or source == notes.project_folder
        holds_packages |= any(path_below(source, prefix) is not None for prefix in prefixes)
    if not holds_packages and not _INSTALLER.search(source):
        notes.leave_out(step.instruction.line, f"COPY --from of {source}")


def _carry_copy(notes: Notes, step: BuildStep, copied: Copied) -> None:
    """Add the files of one COPY or ADD source to `copy`, except those that another key already reads.

    A URL, an archive that ADD unpacks, a missing source and unsupported flags are listed as left out.
    """
    instruction, context = step.instruction, notes.build.context
    source, destination = copied
    if instruction.keyword == "ADD" and (_ARCHIVE.search(source) or re.search("://|^git@", source)):
        notes.leave_out(instruction.line, f"ADD of {source}, which `copy` would not fetch or unpack")
        return
    paths = list(filter(None, map(context.find, context.matches(source))))
    if len(context.roots) > 1 and posixpath.normpath(source) == ".":  # Any of the candidates would match.
        paths = [root for root in context.roots if root in context.used_roots][-1:] or paths
        if len(context.used_roots) != 1:
            what = (
                f"which folder `.` is: the spec has {notes.relative(paths[0])}, and --context names another"
            )
            notes.leave_out(instruction.line, what)
    if not known(destination) or (not paths and "*" not in source):
        notes.leave_out(instruction.line, f"the copy of {source}, which is not in the build context")
        return
    for path in [path for path in paths if path not in notes.files_read]:
        into_folder = path.is_file() and destination.endswith("/")
        place = destination + path.name if into_folder else destination
        item = {"from": notes.relative(path), "to": posixpath.normpath(place)}
        if item not in notes.values.setdefault("copy", []):
            notes.values["copy"].append(item)
        for flag in [name for name, _ in instruction.flags if name not in ("chown", "link", "from")]:
            notes.leave_out(instruction.line, f"--{flag} of the copy of {source}")
