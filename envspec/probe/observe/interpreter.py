"""Which Python to test. envspec, and so the probe, may be installed apart from the framework."""

import json
import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from typing import Optional, Tuple

from ...core.errors import InvalidInput
from ..catalogue import FRAMEWORKS
from ..observation import Interpreter
from ..plan import Plan
from .inventory import Inventory

# A folder that merely has the name, such as a checkout, is a namespace package and has no location.
_LISTING = f"""
import sys
if sys.path[:1] == [""]: del sys.path[0]
assert sys.version_info >= (3, 6)
import json, platform
from importlib.util import find_spec
frameworks = [name for name in {list(FRAMEWORKS)} if getattr(find_spec(name), "has_location", False)]
print("\\nfound " + json.dumps([frameworks, platform.python_version(), sys.path]))
"""
_USUAL_PLACES = ("/opt/venv/bin/python", "/opt/conda/bin/python")


def choose_interpreter(asked: Optional[str], plan: Plan) -> Interpreter:
    """Choose the Python to test: the one that --python names, or else the first with the plan's framework.

    The probe's own Python is tried first, then those on PATH and in the usual places. If none has the plan's
    framework, prefer a Python with any framework, and then a Python with a GPU package.
    """
    if asked:
        return _inspect_asked(asked)
    installed_here = [name for name in FRAMEWORKS if getattr(find_spec(name), "has_location", False)]
    candidates = [
        Interpreter(sys.executable, installed_here, version=platform.python_version(), folders=sys.path)
    ]
    tried = [sys.executable]
    for command in ("python", "python3", *_USUAL_PLACES):
        if _has_framework(candidates[-1], plan.framework):
            return candidates[-1]._replace(tried=tried)
        path = shutil.which(command)
        if not path or any(_is_same_python(path, other) for other in tried):
            continue
        tried.append(os.path.abspath(path))
        candidates.append(_inspect(path) or Interpreter(tried[-1], frameworks=[]))

    def merits(python: Interpreter) -> Tuple[bool, bool, bool]:
        has_packages = not python.frameworks and bool(Inventory(python, plan).find_packages())
        return _has_framework(python, plan.framework), bool(python.frameworks), has_packages

    return max(candidates, key=merits)._replace(tried=tried)


def _has_framework(interpreter: Interpreter, framework: Optional[str]) -> bool:
    """Whether the interpreter has this framework, or has any framework if none is named."""
    return framework in interpreter.frameworks if framework else bool(interpreter.frameworks)


def _is_same_python(one: str, other: str) -> bool:
    """Whether both paths are the same file in the same folder. Two virtual environments may share a file."""
    return os.path.dirname(one) == os.path.dirname(other) and os.path.samefile(one, other)


def find_python(name: str) -> Optional[str]:
    """Give the path of the program that a user names, or of the Python in a virtual environment."""
    return shutil.which(os.path.join(name, "bin", "python") if os.path.isdir(name) else name)


def _inspect_asked(asked: str) -> Interpreter:
    """Find the Python that --python names, and list its frameworks. Raise if it is no usable Python."""
    fix = "give the Python that has the framework"
    path = find_python(asked)
    if not path:
        raise InvalidInput(f"--python: {asked} is not a program or a virtual environment", fix)
    interpreter = _inspect(path)
    if interpreter is None:
        raise InvalidInput(f"--python: {asked} is not Python 3.6 or newer", fix)
    return interpreter._replace(tried=[path])


def _inspect(python: str) -> Optional[Interpreter]:
    """Ask a Python for its frameworks, version and path. None if it is no Python, or too old."""
    try:
        output = subprocess.check_output(
            [python, "-c", _LISTING], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    _, marker, rest = output.decode(errors="replace").rpartition("\nfound ")
    if not marker:
        return None
    frameworks, version, folders = json.loads(rest.splitlines()[0])
    return Interpreter(os.path.abspath(python), frameworks, version=version, folders=folders)
