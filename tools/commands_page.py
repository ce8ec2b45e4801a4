"""Write docs/commands.md from the command line's own help: python -m tools.commands_page"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from envspec.cli import main, options
from envspec.cli.subcommands import envspec
from envspec.core.findings import EXIT_CODES
from envspec.files import write_atomically

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"
# In the order of a day's work, each with the page that says more.
COMMANDS = {
    "init": "spec.md",
    "check": "spec.md#how-the-stack-is-chosen",
    "matrix": "matrix.md",
    "lock": "building.md#the-lock",
    "generate": "building.md#the-image",
    "build": "building.md",
    "reproduce": "reproducibility.md",
    "audit": "audit.md",
    "verify": "verify.md",
    "diff": "diff.md",
    "bisect": "bisect.md",
    "explain": "explain.md",
    "watch": "watch.md",
    "rules": "rules.md",
    "completion": "ci.md#shell-completion",
}
_EXITS = {
    EXIT_CODES["pass"]: "`pass`: no error, and nothing required was left unchecked",
    EXIT_CODES["fail"]: "`fail`: an error that is not waived, or a warning under `--fail-on warning`",
    EXIT_CODES["invalid"]: "`invalid`: bad usage, unreadable input, or output that cannot be written",
    EXIT_CODES["undecided"]: "`undecided`: something required was not checked, as with no GPU or no engine",
    main.BUG: "a bug in envspec",
    main.INTERRUPTED: "interrupted, by Ctrl-C or TERM",
    main.PIPE_CLOSED: "whatever read standard output has closed it",
}
VARIABLES = {
    "ENVSPEC_CACHE_DIR": "the cache. By default `envspec` in `XDG_CACHE_HOME`, else in `~/.cache`",
    "ENVSPEC_TRACEBACK": "if not empty, a bug prints its traceback",
    "ENVSPEC_PORT": "the port on which `verify`'s [ranks meet](clusters.md#how-the-ranks-meet)",
    "ENVSPEC_RUN": "`verify` sets it for workloads, to find their processes and end them",
    "ENVSPEC_TORCH_INDEX": "a [mirror](building.md#private-indexes) of PyTorch's index",
    "ENVSPEC_JAX_INDEX": "a mirror of JAX's release page",
    "ENVSPEC_CONDA_CHANNEL": "a mirror of conda-forge",
    "ENVSPEC_PREBUILT_MIRROR": "a mirror of the sites that have [prebuilt extensions](projects.md)",
    "PIP_INDEX_URL, UV_DEFAULT_INDEX": "the package index. pip's and uv's other index settings count too",
    "SSL_CERT_FILE": "a certificate authority, for indexes and registries",
    "DOCKER_HOST, DOCKER_CONFIG": "the engine, and the logins to [registries](subjects.md)",
    "DOCKER_BUILDKIT, BUILDX_BUILDER": "which of Docker's [builders](reproducibility.md#builders) is used",
    "CUDA_VISIBLE_DEVICES": "the GPUs that `watch`, and `verify` without `--image`, look at",
    "SOURCE_DATE_EPOCH": "the time in a bill of materials. A build takes its own from the lock",
    "GITHUB_STEP_SUMMARY": "`--report` adds to this file, and does not replace it",
    "NO_COLOR, TERM, COLUMNS": "the colour and width of text on a terminal",
}
_OPENING = """\
# Commands

<!-- Written by `python -m tools.commands_page` from envspec/cli/. -->

`envspec COMMAND --help` prints the same as this page, and `envspec --version` the release."""


def page() -> str:
    return "\n\n".join([_OPENING, *_blocks()]) + "\n"


def _blocks() -> Iterator[str]:
    root = click.Context(envspec, info_name="envspec")
    commands = {name: envspec.commands[name] for name in COMMANDS}
    summaries = [
        (f"[{name}](#{name})", command.get_short_help_str(200)) for name, command in commands.items()
    ]
    yield _table(("command", "does"), summaries)

    with_shared_options = click.command()(options.output_format(lambda: 0))
    shared_rows = _option_rows(with_shared_options, root)
    yield "Every command but `rules` and `completion` also takes these. See [reports](reports.md)."
    yield _table(("option", "meaning"), shared_rows)

    yield "## Exit codes"
    yield _table(("code", "when"), [(str(code), when) for code, when in _EXITS.items()])
    yield "Where several hold, 2 outranks 1, and 1 outranks 3."

    yield "## Environment variables"
    variables = [(re.sub(r"\w+", r"`\g<0>`", names), meaning) for names, meaning in VARIABLES.items()]
    yield _table(("variable", "sets"), variables)

    for name, command in commands.items():
        yield from _command_section(click.Context(command, root, name), shared_rows)


def _command_section(context: click.Context, shared_rows: Sequence[tuple[str, str]]) -> Iterator[str]:
    command, name = context.command, str(context.info_name)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {name}"
    yield f"```text\n{usage}\n```"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):  # Click's mark for a paragraph that must not be wrapped
            yield f"```text{paragraph[1:]}\n```"
        else:
            yield textwrap.fill(paragraph, 120, break_on_hyphens=False)
    own_rows = [row for row in _option_rows(command, context) if row not in shared_rows]
    if own_rows:
        yield _table(("option", "meaning"), own_rows)
    link = COMMANDS[name]
    yield f"See [{link.partition('.')[0]}]({link})."


def _option_rows(command: click.Command, context: click.Context) -> list[tuple[str, str]]:
    rows = []
    for parameter in command.params:
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            flags, meaning = record
            rows.append((f"`{flags}`", re.sub(r"\s+\[(required|default: .*)\]$", r" (\1)", meaning)))
    return rows


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([_table_line(headings), "|---|---|", *map(_table_line, rows)])


def _table_line(cells: tuple[str, str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    write_atomically(PAGE, page())
