"""The files of Python's other installers, which envspec does not read."""

import os
import re

from envspec.core.errors import InvalidInput

# A pylock.NAME.toml and Rye's requirements.lock are read only if the user names them.
_READ_IF_NAMED = r"pylock\.[^.]+\.toml|requirements\.lock"
_NEVER_READ = r"(pdm|pixi|Pipfile)\.lock|conda-lock\.ya?ml|conda-linux-\w+\.lock|pixi\.toml|Pipfile"


def is_never_read(name: str) -> bool:
    return bool(re.fullmatch(_NEVER_READ, name))


def find_unread(folder: str) -> str | None:
    """The path of such a file in a folder, if it has any. A lock comes before its manifest."""
    try:
        names = sorted(os.listdir(folder), key=lambda name: ("lock" not in name, name))
    except OSError:
        return None
    for name in names:
        if re.fullmatch(f"{_NEVER_READ}|{_READ_IF_NAMED}", name):
            return os.path.normpath(os.path.join(folder, name))
    return None


def advise_on_unread(path: str) -> str:
    if re.fullmatch(_READ_IF_NAMED, os.path.basename(path)):
        return "name that file"
    return "export it as pylock.toml, a requirements file or environment.yml, and name that"


def refuse_unread(path: str) -> InvalidInput:
    return InvalidInput("this file is not read", advise_on_unread(path), path)
