"""Which paths a .dockerignore hides from a build."""

import posixpath
import re
from pathlib import Path

from envspec.files import read_text


class DockerIgnore:
    """The .dockerignore of a folder, or `text` in its place."""

    def __init__(self, folder: Path, text: str | None = None) -> None:
        self.folder = folder
        self._rules: list[tuple[str, bool]] = []  # each pattern, and whether it is an exception
        path = folder / ".dockerignore"
        if text is None:
            text = read_text(path) if path.is_file() else ""
        for line in map(str.strip, text.split("\n")):
            if line and not line.startswith("#"):
                pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
                self._rules.append((pattern, line.startswith("!")))

    def ignores(self, path: Path) -> bool:
        """The last rule that matches the path, or a folder above it, decides.

        As in Docker, a rule matches only where it changes something: `!docs` does not undo `**/*.md`.
        """
        if not self._rules or self.folder not in path.parents:
            return False
        # The SDK is slow to import. Its PatternMatcher misses a `**/` rule's folders at most depths.
        from docker.utils.fnmatch import fnmatchcase

        relative = path.relative_to(self.folder)
        matched: set[int] = set()  # the rules that have taken effect, which then hold for all below
        is_ignored = False
        for name in [*reversed(relative.parents[:-1]), relative]:
            is_ignored = False
            for index, (pattern, is_exception) in enumerate(self._rules):
                if index in matched or (is_exception == is_ignored and fnmatchcase(name.as_posix(), pattern)):
                    matched.add(index)
                    is_ignored = not is_exception
        return is_ignored

    def may_keep_inside(self, folder: Path) -> bool:
        """Whether an exception may match something in this folder."""
        if self.folder not in folder.parents or not folder.is_dir():
            return False
        prefix = folder.relative_to(self.folder).as_posix() + "/"
        for pattern in [pattern for pattern, is_exception in self._rules if is_exception]:
            start = re.split(r"[*?\[\\]", pattern)[0]  # up to its first wildcard
            if start.startswith(prefix) or (start != pattern and prefix.startswith(start)):
                return True
        return False
