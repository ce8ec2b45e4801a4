"""Where an image's wheels come from: the indexes and addresses that a spec and its requirements name."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

from envspec.core.errors import Failed, InvalidInput
from envspec.core.findings import Finding
from envspec.knowledge.hosts import torch_variant_of_index
from envspec.spec.load import SpecFile
from envspec.spec.requirements import Option, PipRequirement, Requirements

if TYPE_CHECKING:
    from envspec.index.resolve import ResolvedPackage

_ADDRESS = r"https?://[\w.\[\]:-]+(/[\w.~%+:@=/-]*)?"
_SCHEMES = ("https://", "http://", "git+https://", "git+http://")
_CREDENTIAL_MESSAGE = "the address holds a credential, which would stay in the image"
_CREDENTIAL_FIX = "put it in ~/.netrc, and build with --secret id=netrc,src=FILE"


def own_index(spec_file: SpecFile, requirements: Requirements) -> str | None:
    """The index that the spec names, or else the last that its requirements files do."""
    if spec_file.spec.index:
        return spec_file.spec.index
    urls = requirements.values("--index-url")
    return urls[-1] if urls else None


def indexes_by_package(requirements: Requirements) -> dict[str, str]:
    """The packages that a project takes from an index of their own. PyTorch's is found by its build."""
    lines = [line for line in requirements.wanted if line.name and line.index_url]
    return {
        str(line.name): str(line.index_url)
        for line in lines
        if not torch_variant_of_index(str(line.index_url))
    }


def plain_http_hosts(urls: Iterable[str]) -> list[str]:
    """The hosts of the http:// addresses, which pip ignores unless told to trust them. Hashes still apply."""
    # The port is left out, since pip 18 would not match it.
    return [urlsplit(url).hostname or "" for url in urls if url.startswith("http://")]


def link_id(url: str) -> str:
    """The hash of an address. A lock holds no address, so it names a package's by this."""
    return f"sha256:{hashlib.sha256(url.encode()).hexdigest()}"


def at_commit(url: str, commit: str | None) -> str:
    """The address with this commit in place of its branch or tag, and no fragment but its subdirectory."""
    address, _, fragment = url.partition("#")
    if commit:
        address = f"{address.partition('@')[0]}@{commit}"
    if subdirectory := re.search(r"subdirectory=[^&\s]+", fragment):
        address += f"#{subdirectory[0]}"
    return address


def line_with_address(package: ResolvedPackage, requirements: Requirements) -> PipRequirement:
    """The line that gives the address of a package that did not come from an index."""
    place = (_place_of(package.url)[0], package.subdirectory.strip("/"))
    all_lines = (*requirements.overrides, *requirements.wanted, *requirements.constraints)
    lines = [line for line in all_lines if line.url]
    at_its_place = [line for line in lines if _place_of(str(line.url)) == place]
    of_its_name = [line for line in lines if line.name == package.name]
    if found := at_its_place or of_its_name:
        return found[0]
    message = f"a package depends on {package.name} by address, which a lock does not hold"
    fix = f"list `{package.name} @ URL` in the requirements"
    raise Failed(Finding("unpinned", "error", message, fix, about=package.name))


def _place_of(url: str) -> tuple[str, str]:
    """The address without git+, .git, a revision or a query, and the subdirectory that it names."""
    address = re.split(r"[#?@]", url.removeprefix("git+"))[0].removesuffix(".git")
    subdirectory = parse_qs(url.partition("#")[2]).get("subdirectory", [""])[0]
    return unquote(address), subdirectory.strip("/")


def refuse_what_no_build_can_fetch(requirements: Requirements) -> None:
    for line in (*requirements.wanted, *requirements.constraints, *requirements.overrides):
        if line.url and not line.is_local and not line.url.startswith(_SCHEMES):
            fix = "give an http(s) or git+https address, or check it out and give its folder"
            raise line.error("a build cannot reach ssh or another kind of repository", fix)
        if line.url and not line.is_local and _holds_credential(line.url):
            raise line.error(_CREDENTIAL_MESSAGE, _CREDENTIAL_FIX)
        if line.index_url:
            _check_option(Option("--extra-index-url", line.index_url, line.location))
    for option in requirements.options:
        _check_option(option)


def _check_option(option: Option) -> None:
    """Refuse a requirements file's option that no build can use, or that a shell in RUN would interpret."""

    def refuse(message: str, fix: str) -> InvalidInput:
        return InvalidInput(message, fix=fix, path=option.location.path, line=option.location.line)

    if option.name in ("--index-url", "--extra-index-url", "--find-links"):
        if _holds_credential(option.value):
            raise refuse(_CREDENTIAL_MESSAGE, _CREDENTIAL_FIX)
        if not re.fullmatch(_ADDRESS, option.value, re.ASCII):
            raise refuse(f"{option.name} is not an http(s) address", "a build cannot reach a local folder")
    elif option.name == "--no-index":
        raise refuse("--no-index leaves nowhere to get the framework from", "name an index instead")
    elif not re.fullmatch(r"[\w.,:\[\]-]*", option.value, re.ASCII):
        raise refuse(f"{option.name} cannot take {option.value!r}", "give it a plain name")


def _holds_credential(url: str) -> bool:
    from envspec.core.secrets import find_secrets, login_of  # Its patterns are slow to compile.

    return bool(login_of(url) or "${" in url or find_secrets(url))
