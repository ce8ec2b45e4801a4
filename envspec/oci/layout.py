"""Finds an image in an OCI layout, or in what `docker save` writes, whether in a folder or an archive."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from envspec.core.errors import InvalidInput
from envspec.oci.blobs import DIGEST, Blob, BlobFinder, file_blob
from envspec.oci.documents import JsonDocument, parse_json
from envspec.oci.layers import FETCH_AGAIN, Image, Layer
from envspec.oci.limits import Meter
from envspec.oci.manifests import (
    CheckedConfig,
    Descriptor,
    choose_manifest,
    config_descriptor,
    listed_images,
    manifest_label,
    resolve_image,
)
from envspec.oci.reference import as_reference

T = TypeVar("T")

# No layout or archive of images has any of these at its top, and every root file system has one.
ROOT_FOLDERS = frozenset({"bin", "dev", "etc", "home", "lib", "lib64", "opt", "root", "sbin", "usr", "var"})
_MAX_CHOICES_SHOWN = 20
_MAX_NAME_SHOWN = 200  # Characters.


class MissingBlob(InvalidInput):
    """The layout names a blob that it does not hold."""


def is_layout(folder: Path) -> bool:
    """Tell whether a folder holds images, as an OCI layout or as an unpacked `docker save`."""

    def has(name: str) -> bool:
        return os.path.lexists(folder / name)

    if has("oci-layout") or (has("index.json") and has("blobs")):
        return True
    # A root file system may have a manifest.json too, but beside /usr, /etc and the like.
    return has("manifest.json") and not any(map(has, ROOT_FOLDERS))


def folder_blob_finder(folder: Path, meter: Meter) -> BlobFinder:
    """Find blobs in a folder on disk, and refuse any link that leads out of it."""
    root = Path(os.path.realpath(folder))

    def find_blob(path: str) -> Blob | None:
        try:
            real_path = Path(os.path.realpath(f"{root}{path}"))
        except ValueError:  # The path has a NUL in it.
            return None
        if not real_path.is_relative_to(root):
            fix = "if you trust it, copy it with cp -RL"
            raise InvalidInput(f"{path[1:]} is a link that leads outside the image", fix=fix)
        return file_blob(real_path, meter)

    return find_blob


def read_layout(find_blob: BlobFinder, selector: str | None, platform: str | None) -> Image:
    """Read one image through index.json, or else through the manifest.json of an older `docker save`.

    `selector` picks one of several images: by tag, name or digest, or as @0 for the first.
    """
    index, docker_manifest = find_blob("/index.json"), find_blob("/manifest.json")
    listed = []
    if index:
        listed = listed_images(JsonDocument.parse(index.read_document("index.json"), "index.json"))
    if docker_manifest and not listed:
        return _read_docker_format(find_blob, docker_manifest, selector, platform)
    if index is None:
        raise InvalidInput("it has neither index.json nor manifest.json, so it is not a whole image")
    store = _LayoutStore(find_blob)
    chosen = choose_manifest(store, _select_from_index(listed, selector), platform)
    return resolve_image(store, store.manifest(chosen), chosen.digest, platform)


def read_by_digest(find_blob: BlobFinder, digest: str, platform: str | None) -> Image:
    """Read the image whose manifest or index has this digest, from blobs that no index.json lists."""
    store = _LayoutStore(find_blob)
    return resolve_image(store, store.manifest(Descriptor(digest, size=0)), digest, platform)


def _select_from_index(listed: list[Descriptor], selector: str | None) -> list[Descriptor]:
    """Return the manifests of the selected image, which may be built for several platforms.

    Raises InvalidInput if the selector, or the lack of one, leaves more than one image.
    """
    names = [(*reversed(manifest.names), manifest.digest) for manifest in listed]  # The fullest name first.
    selected = _select(listed, names, selector)
    distinct = list({manifest.digest: manifest for manifest in selected}.values())
    if len(distinct) > 1:
        platforms = {manifest.platform for manifest in distinct}
        share_a_platform = len(platforms) < len(distinct)
        names_differ = len({manifest.names for manifest in distinct}) > 1
        # They are separate images if one states no platform, or if a platform repeats and names differ.
        if None in platforms or (share_a_platform and names_differ):
            raise _several_images_error(names)
    return distinct


def _select(images: list[T], names: Sequence[Sequence[str]], selector: str | None) -> list[T]:
    """Return the images that the selector picks, or all without one. `names` has each image's names."""
    if not selector:
        return images
    reference = as_reference(selector)
    selected = []
    for position, own_names in enumerate(names):
        spellings = (f"@{position}", *own_names, *(f"@{name}" for name in own_names))
        # As references, "ubuntu" and "docker.io/library/ubuntu:latest" are equal.
        if selector in spellings or (reference and reference in map(as_reference, own_names)):
            selected.append(images[position])
    if not selected:
        raise InvalidInput(f"it holds no image named {selector}", fix=f"choose among {_list_choices(names)}")
    return selected


def _several_images_error(names: Sequence[Sequence[str]]) -> InvalidInput:
    fix = "name one, as oci:PATH:NAME or docker-archive:PATH:NAME"
    return InvalidInput(f"it holds several images: {_list_choices(names)}", fix=fix)


def _list_choices(names: Sequence[Sequence[str]]) -> str:
    """List a selector for each of the first images: its first name, or else its position."""
    shown = enumerate(names[:_MAX_CHOICES_SHOWN])
    return ", ".join(own[0][:_MAX_NAME_SHOWN] if own else f"@{position}" for position, own in shown)


def _read_docker_format(
    find_blob: BlobFinder, manifest: Blob, selector: str | None, platform: str | None
) -> Image:
    """Read the older format of `docker save`, which has a manifest.json and no index."""
    content = parse_json(manifest.read_document("manifest.json"), "manifest.json")
    if not isinstance(content, list):
        why = "its manifest.json is not what `docker save` writes, and it has no index.json"
        raise InvalidInput(why, fix="if it is in the `dir:` form of skopeo or podman, copy it to `oci:`")
    document = JsonDocument({"images": content}, "manifest.json")
    entries = document.children("images")
    names = [entry.strings("RepoTags") for entry in entries]
    selected = _select(entries, names, selector)
    if not selected:
        raise document.damaged("it lists no image")
    # Entries with the same config are one image.
    if len({entry.get("Config", str) for entry in selected}) > 1:
        raise _several_images_error(names)

    config_path, layer_paths = _path_in_image(selected[0].get("Config", str)), selected[0].strings("Layers")
    config_blob = _require_blob(find_blob, config_path, "the config")
    config_data = config_blob.read_document("the config", _digest_in_name(config_path))
    config = CheckedConfig(config_data, len(layer_paths), platform)
    layers = []
    for number, path in enumerate(map(_path_in_image, layer_paths), 1):
        layers.append(named_layer(f"layer {number}", path, _require_blob(find_blob, path, f"layer {number}")))
    return config.make_image(layers)


def named_layer(label: str, path: str, blob: Blob) -> Layer:
    """Make a Layer that is to be checked against the digest in its path, if that is under /blobs.

    An older `docker save` names a layer by an ID that only looks like a digest.
    """
    return Layer(label, blob, _digest_in_name(path) if path.startswith("/blobs/") else None)


def _digest_in_name(path: str) -> str | None:
    """Return the digest that a path such as blobs/sha256/HEX or HEX.json claims."""
    candidate = path.lstrip("/").removeprefix("blobs/").removesuffix(".json").replace("/", ":")
    if ":" not in candidate:
        candidate = f"sha256:{candidate}"
    return candidate if re.fullmatch(DIGEST, candidate) else None


def _path_in_image(path: str) -> str:
    """Make a path from manifest.json absolute, and refuse one that leads outside the image."""
    normal = posixpath.normpath(path)
    if normal.startswith(("/", "../")) or normal in (".", ".."):
        raise InvalidInput(
            f"manifest.json is damaged: the path {path[:_MAX_NAME_SHOWN]!r} leads outside the image"
        )
    return f"/{normal}"


def _require_blob(find_blob: BlobFinder, path: str, label: str) -> Blob:
    if blob := find_blob(path):
        return blob
    fix = f"{FETCH_AGAIN}. If `docker save` leaves it out again, give the image's name instead"
    raise MissingBlob(f"{label} is missing: there is no {path[1:_MAX_NAME_SHOWN]}", fix=fix)


class _LayoutStore:
    """The BlobStore of an OCI layout."""

    def __init__(self, find_blob: BlobFinder) -> None:
        self._find_blob = find_blob

    def has_image(self, manifest: Descriptor) -> bool:
        """Tell whether the layout holds this manifest and its config. A nested index has no config."""
        if self._find_blob(manifest.path) is None:
            return False
        # containerd's store also saves the bare manifests of platforms that were not pulled.
        # The layers are not looked for: an image that lacks one is damaged, and no other may stand in.
        config = config_descriptor(self, manifest)
        return config is None or self._find_blob(config.path) is not None

    def manifest(self, descriptor: Descriptor) -> bytes:
        label = manifest_label(descriptor.digest)
        return self.blob(descriptor, label).read_document(label, descriptor.digest)

    def config(self, descriptor: Descriptor) -> bytes:
        return self.blob(descriptor, "the config").read_document("the config", descriptor.digest)

    def blob(self, descriptor: Descriptor, label: str) -> Blob:
        return _require_blob(self._find_blob, descriptor.path, label)
