"""The one wrapper round the Docker SDK, and the images in that engine. Builds use the builder's own CLI.

`docker`, `requests` and the ssh tunnel are imported late, since they are slow to load and most commands
never reach an engine.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from envspec.core.errors import Unavailable
from envspec.oci.blobs import Chunks
from envspec.oci.limits import Meter
from envspec.oci.platforms import platform_name
from envspec.oci.reference import is_loopback, parse_reference
from envspec.oci.streams import CHUNK, tap

if TYPE_CHECKING:
    from docker import DockerClient
    from requests import Response

# Saving or creating from a 30 GB image can keep the engine silent for minutes.
_TIMEOUT_SECONDS = 1800
_PING_SECONDS = 15
_SSH_SECONDS = 120  # ssh may ask for a passphrase.
# A proxy's address on this machine: [SCHEME://][USER@] and then localhost, 127.x.x.x or [::1].
_LOOPBACK_PROXY = re.compile(r"(\w+://)?(.*@)?(localhost|127(\.\d+){3}|\[::1\])([:/]|$)")
_INDEX_MEDIA_TYPES = ("image.index.v1+json", "manifest.list.v2+json")


@contextmanager
def connect(*, offline: bool = False) -> Iterator[DockerClient]:
    """Give a client for the engine that `docker` would use.

    Raises Unavailable if no engine answers, or if the engine fails inside the `with` block.
    """
    import docker
    import requests

    with ExitStack() as resources:
        try:
            client = _open_client(resources, offline=offline)
            resources.callback(client.close)
            client.ping()
        except (docker.errors.DockerException, OSError) as error:
            raise Unavailable("engine", f"no Docker engine answers: {_explain_failure(error)}") from None
        except (ValueError, TypeError, AttributeError, KeyError):
            raise Unavailable("engine", "Docker's config.json or DOCKER_HOST is malformed") from None
        client.api.timeout = _TIMEOUT_SECONDS
        try:
            yield client
        except (docker.errors.DockerException, requests.RequestException) as error:
            raise Unavailable("engine", f"the Docker engine failed: {_explain_failure(error)}") from None


def _open_client(resources: ExitStack, *, offline: bool) -> DockerClient:
    """Connect to DOCKER_HOST or the current context's engine. An ssh tunnel closes with `resources`."""
    import docker

    url = os.environ.get("DOCKER_HOST")
    if not url and (context := docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))):
        url = context.Host
    address = urlsplit(url or "")
    if offline and address.scheme in ("tcp", "ssh", "http", "https") and not is_loopback(address.hostname):
        raise Unavailable("engine", "the engine is on another machine, and --offline forbids the network")
    if address.scheme != "ssh":
        return docker.from_env(timeout=_PING_SECONDS)

    from envspec.oci.ssh import SshTunnel

    tunnel = resources.enter_context(SshTunnel(address))
    try:
        return docker.DockerClient(f"unix://{tunnel.path}", timeout=_SSH_SECONDS)
    except docker.errors.DockerException:
        why = f"no Docker engine answers over ssh on {address.hostname}: {tunnel.last_error()}"
        raise Unavailable("engine", why) from None


def _explain_failure(error: Exception) -> str:
    """Give advice for the usual causes, which the SDK passes on only as text."""
    text = str(getattr(error, "explanation", None) or error)
    if "PermissionError" in text:
        return "this user may not open its socket; join the docker group, or set DOCKER_HOST"
    if any(cause in text for cause in ("FileNotFoundError", "Connection refused", "ConnectionRefused")):
        return "start Docker, or point DOCKER_HOST at an engine"
    return text


def raise_for_status(answer: Response) -> None:
    """Raise what the SDK would, for a request that the SDK has no method for."""
    import requests
    from docker.errors import create_api_error_from_http_exception

    try:
        answer.raise_for_status()
    except requests.HTTPError as error:
        create_api_error_from_http_exception(error)


def proxy_variables(network: str | None) -> dict[str, str]:
    """Return this machine's proxy variables, for a container on the given Docker network."""
    from urllib.request import getproxies_environment

    variables = {}
    for scheme, value in getproxies_environment().items():
        if scheme not in ("http", "https", "ftp", "all", "no"):
            continue
        # A container has a loopback of its own, so it cannot reach a proxy on this machine's.
        # "no" is no_proxy, which lists hosts and is no proxy's address.
        if scheme != "no" and network != "host" and _LOOPBACK_PROXY.match(value):
            continue
        # Set both spellings, since apt reads only the lower-case one.
        variables[f"{scheme}_proxy"] = variables[f"{scheme.upper()}_PROXY"] = value
    return variables


class LocalImage(NamedTuple):
    id: str
    size: int | None
    platforms: tuple[str, ...]  # Those that were pulled or built. Empty if the engine does not say.
    # As for a Blob. The ID is not enough: in containerd's store it names an index, whichever platforms
    # of that index have been pulled.
    stamp: str
    # containerd's store does not download a layer that it has already unpacked from a blob with other
    # compression. Such an image runs, but `docker save` leaves those blobs out and reports no error.
    incomplete_platforms: tuple[str, ...] = ()
    repo_digests: tuple[str, ...] = ()
    layer_folders: tuple[str, ...] = ()  # On the engine's machine, lowest first. Only overlay2 has them.


def find_local_image(name: str, *, offline: bool) -> LocalImage | None:
    """Look an image up in the engine. Return None if it is absent; raise Unavailable with no engine."""
    reference = parse_reference(name)  # This refuses a bad name before it becomes part of a URL.
    with connect(offline=offline) as client:
        # The SDK's `inspect_image` cannot ask for the manifests. An older engine ignores the parameter.
        url = f"{client.api.base_url}/v{client.api.api_version}/images/{name}/json"
        answer = client.api.get(url, params={"manifests": 1}, timeout=client.api.timeout)
        if answer.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise_for_status(answer)
        image = parse_inspection(answer.json())
    # containerd's store lists a digest for each of the image's names, even for one that no registry has.
    # So put the repository that was asked for first, as the likeliest to be found in a registry.
    repository = reference.repository.removeprefix("library/")
    repo_digests = sorted(image.repo_digests, key=lambda pinned: f"{repository}@" not in pinned)
    return image._replace(repo_digests=tuple(repo_digests))


def parse_inspection(inspection: Mapping[str, Any]) -> LocalImage:
    """Parse the engine's answer to `docker inspect`. Only containerd's store lists `Manifests`."""
    completeness: dict[str, bool] = {}  # By each platform in containerd's store: whether it has every blob.
    for manifest in inspection.get("Manifests") or ():
        if manifest["Kind"] != "image":  # Skip attestations.
            continue
        was_pulled = manifest["Size"]["Content"] > manifest["Descriptor"]["size"]
        if not was_pulled:  # The store has only this platform's manifest, and none of its blobs.
            continue
        fields = manifest["ImageData"]["Platform"]
        platform = platform_name(fields["os"], fields["architecture"])
        if platform and not completeness.get(platform):
            completeness[platform] = manifest["Available"]
    # The stamp is a cache key, which must change whenever `docker save` would write something else.
    stamp = f"engine {inspection['Id']} {inspection.get('Size')} {completeness}"
    platforms = tuple(completeness)
    descriptor = inspection.get("Descriptor") or {}
    if descriptor.get("mediaType", "").endswith(_INDEX_MEDIA_TYPES):
        # The rest of the answer is about one platform of several, and a later pull may add another.
        metadata = inspection.get("Metadata") or {}
        stamp += f" {metadata.get('LastTagTime')}"
    elif platform := platform_name(inspection.get("Os", ""), inspection.get("Architecture", "")):
        platforms = (platform,)
    return LocalImage(
        id=inspection["Id"],
        size=inspection.get("Size"),
        platforms=platforms,
        stamp=stamp,
        incomplete_platforms=tuple(name for name, is_complete in completeness.items() if not is_complete),
        repo_digests=tuple(inspection.get("RepoDigests") or ()),
        layer_folders=_layer_folders(inspection.get("GraphDriver") or {}),
    )


def _layer_folders(driver: Mapping[str, Any]) -> tuple[str, ...]:
    if driver.get("Name") != "overlay2":
        return ()
    folders = driver.get("Data") or {}
    highest_first = [folders.get("UpperDir"), *folders.get("LowerDir", "").split(":")]
    return tuple(filter(None, reversed(highest_first)))


def save_image(image_id: str, meter: Meter) -> Chunks:
    """Stream the archive that `docker save` would write."""
    with closing(download(f"images/{image_id}/get")) as chunks:
        yield from tap(chunks, lambda chunk: meter.count_stored(len(chunk)))


def download(endpoint: str, **parameters: str) -> Chunks:
    """Stream an answer of the engine's API in large chunks. The SDK's own methods give 32 KB at a time."""
    from urllib3.exceptions import HTTPError

    with connect() as client:
        url = f"{client.api.base_url}/v{client.api.api_version}/{endpoint}"
        headers = {"Accept-Encoding": "identity"}  # The engine would otherwise compress it.
        timeout = client.api.timeout
        with client.api.get(url, params=parameters, headers=headers, stream=True, timeout=timeout) as answer:
            raise_for_status(answer)
            try:
                while chunk := answer.raw.read(CHUNK):
                    yield chunk
            except HTTPError as error:
                raise Unavailable("engine", f"the Docker engine failed: {error}") from None
