"""The probe's command line."""

import argparse
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

from ..core.errors import InvalidInput


class Options(NamedTuple):
    device: str = "cuda"
    quick: bool = False
    only: Sequence[str] = ()
    timeout: float = 120.0
    python: Optional[str] = None
    baseline: Optional[str] = None
    save_baseline: Optional[str] = None
    format: str = "text"
    max_time: Optional[float] = None
    # `envspec verify` gives these.
    plan: Optional[str] = None  # it then writes the baseline itself
    attached: bool = False  # it holds the standard input open
    paired: bool = False  # it says there what to measure next

    @property
    def patience(self) -> float:
        """How many seconds a workload may spend on repeats, for a baseline or against one."""
        return self.max_time or (10 if self.quick else 60)

    @property
    def workload_runs(self) -> int:
        """The fewest times to run each workload. A baseline needs several, to show how much they vary."""
        if not (self.baseline or self.save_baseline):
            return 1
        return 3 if self.quick else 5


class _OneValue(argparse.Action):
    """argparse would keep the last of several values, and drop the rest in silence."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        """Store the option's value, and refuse a second value that differs from the first."""
        if getattr(namespace, self.dest, value) != value:
            parser.error(f"{flag} takes one value, and was given several")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    """An option that is not given is absent from the result."""

    def __init__(self, prog: str, **texts: Any) -> None:
        super().__init__(prog, allow_abbrev=False, argument_default=argparse.SUPPRESS, **texts)
        self.register("action", None, _OneValue)

    def error(self, message: str) -> Any:
        raise InvalidInput(message, f"see {self.prog} --help")


def seconds(text: str) -> float:
    """Parse a time limit. argparse shows this function's name in its error, so keep the name."""
    if not 0 < float(text) < 1e7:
        raise ValueError(text)
    return float(text)


def parse(argv: Sequence[str]) -> Options:
    parser = _Parser(
        "envspec-verify",
        description="Test this image on this machine. `envspec-verify watch -- COMMAND` watches a job.",
        epilog="Exit codes: 0 pass, 1 an error finding, 2 bad input, 3 something required was not checked.",
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), help="where to test; it never falls back")
    parser.add_argument("--quick", action="store_true", help="fewer tests and samples")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="run this test or workload; repeatable"
    )
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help="for one built-in test")
    parser.add_argument("--python", metavar="PATH", help="the Python that has the framework")
    parser.add_argument("--baseline", metavar="FILE", help="compare with this baseline")
    parser.add_argument("--save-baseline", metavar="FILE", help="store this run's samples")
    parser.add_argument("--max-time", type=seconds, metavar="SECONDS", help="for repeats that settle noise")
    parser.add_argument("--format", choices=("text", "json"), help="how to print the report")
    parser.add_argument("--plan", help=argparse.SUPPRESS)
    parser.add_argument("--attached", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--paired", action="store_true", help=argparse.SUPPRESS)
    return Options(**vars(parser.parse_args(argv)))


def parse_watch(argv: Sequence[str]) -> Tuple[List[str], str]:
    """Read the job's command and the report's format from what follows `watch`."""
    usage = "%(prog)s [--format {text,json}] -- COMMAND..."
    about = "Run a job, and report how it used each GPU."
    parser = _Parser("envspec-verify watch", usage=usage, description=about)
    parser.add_argument("--format", choices=("text", "json"), help="how to print the report")
    parser.add_argument("command", action="store", nargs=argparse.REMAINDER, help="the job and its arguments")
    given = vars(parser.parse_args(argv))
    words = given.get("command", [])
    return (words[1:] if words[:1] == ["--"] else words), given.get("format", "text")


def format_asked(argv: Sequence[str]) -> str:
    """Read --format alone, so that even an error in the other arguments can be reported as JSON."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--format", action="append", nargs="?", default=[])
    return "json" if "json" in parser.parse_known_args(argv)[0].format else "text"
