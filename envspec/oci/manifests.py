"""Turns an index or a manifest into an Image, wherever the blobs are kept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from envspec.core.errors import InvalidInput
from envspec.oci import limits
from envspec.oci.blobs import Blob, digest_of
from envspec.oci.config import parse_config
from envspec.oci.documents import JsonDocument
from envspec.oci.layers import FETCH_AGAIN, Image, Layer
from envspec.oci.limits import OverLimit
from envspec.oci.platforms import choose_platform, platform_name

_MAX_NESTING = 8
_MAX_LISTED = 256
_MAX_CONFIGS_READ = 16  # To learn the platforms that an index does not state.
_NAME_ANNOTATIONS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_ATTACHMENT_ANNOTATIONS = ("vnd.docker.reference.type", "io.containerd.manifest.subject")
_IMAGE_CONFIG_TYPES = (
    "",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
)


class Descriptor(NamedTuple):
    """An index's or a manifest's reference to a blob."""

    digest: str
    size: int
    media_type: str = ""
    platform: str | None = None
    names: tuple[str, ...] = ()
    variant: str = ""

    @property
    def path(self) -> str:
        """Where a layout keeps the blob."""
        return f"/blobs/{self.digest.replace(':', '/')}"


class BlobStore(Protocol):
    """A layout or a registry."""

    def has_image(self, manifest: Descriptor) -> bool:
        """Tell whether this platform's image is here. An engine saves only those that it has pulled."""

    def manifest(self, descriptor: Descriptor) -> bytes:
        """Read a manifest or an index, and check it against its digest."""

    def config(self, descriptor: Descriptor) -> bytes:
        """Read a config, and check it against its digest."""

    def blob(self, descriptor: Descriptor, label: str) -> Blob:
        """Find a blob without reading it. `label` names it in errors."""


def resolve_image(store: BlobStore, data: bytes, digest: str, platform: str | None) -> Image:
    """Return the image that a manifest describes, or the one that an index lists for the platform.

    `data` is that manifest or index, and `digest` is its digest. An index may list further indexes.
    """
    for _ in range(_MAX_NESTING):
        document = JsonDocument.parse(data, manifest_label(digest))
        if not document.has("manifests"):
            return _image_from_manifest(store, document, digest, platform)
        chosen = choose_manifest(store, listed_images(document), platform)
        data, digest = store.manifest(chosen), chosen.digest
    raise OverLimit(f"its indexes are nested more than {_MAX_NESTING} deep")


def listed_images(index: JsonDocument) -> list[Descriptor]:
    """Return an index's images, without the signatures and attestations that builders list beside them."""
    listed = []
    for entry in index.children("manifests"):
        is_attached = any(map(entry.child("annotations").has, _ATTACHMENT_ANNOTATIONS))
        if entry.get("artifactType", str) in _IMAGE_CONFIG_TYPES and not is_attached:
            listed.append(_parse_descriptor(entry))
    # BuildKit gives its attestations the platform "unknown/unknown".
    return [manifest for manifest in listed if manifest.platform != "unknown/unknown"]


def choose_manifest(store: BlobStore, listed: Sequence[Descriptor], platform: str | None) -> Descriptor:
    """Pick from an index the manifest for the given platform, or else for the default one."""
    if not listed:
        raise InvalidInput("its index lists no image")
    if len(listed) > _MAX_LISTED:
        raise OverLimit(f"its index lists more than {_MAX_LISTED} images")
    present = [manifest for manifest in listed if store.has_image(manifest)]
    candidates = present or list(listed)  # With none present, a later read reports the missing blob.
    if len(candidates) == 1:
        return candidates[0]  # Its platform is checked later, against its config.
    # Prefer the variant that every processor runs: none (or v8, which is plain arm64), then v2, then v3.
    candidates.sort(key=lambda manifest: manifest.variant.removeprefix("v8"))
    by_platform: dict[str, Descriptor] = {}
    for position, manifest in enumerate(candidates):
        offered = manifest.platform
        # An index need not state platforms. The config does, but reading one may cost a request.
        should_read_config = offered is None and position < _MAX_CONFIGS_READ
        if should_read_config and (config := config_descriptor(store, manifest)):
            offered = _parse_platform(JsonDocument.parse(store.config(config), "the config"))
        by_platform.setdefault(offered or "an unnamed platform", manifest)
    return by_platform[choose_platform(by_platform, platform)]


def config_descriptor(store: BlobStore, manifest: Descriptor) -> Descriptor | None:
    """Return the config that a manifest names, or None for a nested index."""
    document = JsonDocument.parse(store.manifest(manifest), manifest_label(manifest.digest))
    return _parse_descriptor(document.child("config")) if document.has("config") else None


def _parse_platform(document: JsonDocument) -> str | None:
    """Parse the platform of a config, or of the `platform` field in an index."""
    return platform_name(document.get("os", str), document.get("architecture", str))


def _parse_descriptor(document: JsonDocument) -> Descriptor:
    annotations = document.child("annotations")
    names = (annotations.get(key, str) for key in _NAME_ANNOTATIONS)
    return Descriptor(
        digest=document.valid_digest(document.get("digest", str)),
        size=document.get("size", int),
        media_type=document.get("mediaType", str),
        platform=_parse_platform(document.child("platform")),
        names=tuple(name for name in names if name),
        variant=document.child("platform").get("variant", str),
    )


def _image_from_manifest(
    store: BlobStore, manifest: JsonDocument, digest: str, platform: str | None
) -> Image:
    """Read and check the config, and find each layer's blob without reading it."""
    if manifest.has("fsLayers"):
        fix = "push it with a current engine"
        raise InvalidInput("its manifest has schema 1, which engines no longer read", fix=fix)
    if not manifest.has("config"):
        raise manifest.damaged("it names no config")
    named_config = _parse_descriptor(manifest.child("config"))
    if named_config.media_type not in _IMAGE_CONFIG_TYPES:
        raise InvalidInput(f"it is not an image, but an artifact of type {named_config.media_type[:100]}")
    named_layers = [_parse_descriptor(entry) for entry in manifest.children("layers")]
    config = CheckedConfig(store.config(named_config), len(named_layers), platform)
    layers = []
    for number, descriptor in enumerate(named_layers, 1):
        label = f"layer {number} ({_short_digest(descriptor.digest)})"
        blob = store.blob(descriptor, label)
        if descriptor.media_type.endswith("+encrypted"):
            raise InvalidInput(f"{label} is encrypted", fix="decrypt the image first")
        if blob.size != descriptor.size or blob.size < 0:
            message = f"{label} is damaged: it has {blob.size:,} bytes, not {descriptor.size:,}"
            if blob.size < descriptor.size:
                message += ", so it is truncated"
            raise InvalidInput(message, fix=FETCH_AGAIN)
        layers.append(Layer(label, blob, descriptor.digest))
    return config.make_image(layers, digest)


class CheckedConfig:
    """An image's config, checked for its platform and its count of layers before any layer is looked for."""

    def __init__(self, data: bytes, layer_count: int, asked_platform: str | None) -> None:
        document = JsonDocument.parse(data, "the config")
        self._image_id = digest_of(data)
        self._platform = _parse_platform(document)
        if self._platform:
            choose_platform([self._platform], asked_platform)  # This raises for any other platform.
        if layer_count > limits.MAX_LAYERS:
            raise OverLimit(f"it has more than {limits.MAX_LAYERS} layers")
        diff_ids = document.child("rootfs").strings("diff_ids")
        self.diff_ids = [document.valid_digest(text) for text in diff_ids]
        if len(diff_ids) != layer_count:
            raise document.damaged(f"it lists {len(diff_ids)} layers, and the manifest {layer_count}")
        self._config = parse_config(document, layer_count)

    def make_image(self, layers: Sequence[Layer], manifest_digest: str | None = None) -> Image:
        """Give each layer the digest that the config states for its inflated bytes (its diff ID).

        An older `docker save` has no manifest digest, so the image's ID stands in for it.
        """
        limits.check_image_size(sum(layer.blob.size for layer in layers))
        pairs = zip(layers, self.diff_ids, strict=True)
        return Image(
            layers=tuple(replace(layer, diff_id=diff_id) for layer, diff_id in pairs),
            digest=manifest_digest or self._image_id,
            id=self._image_id,
            platform=self._platform,
            config=self._config,
        )


def manifest_label(digest: str) -> str:
    return f"the manifest {_short_digest(digest)}"


def _short_digest(digest: str) -> str:
    """Keep the algorithm and twelve digits, as Docker does."""
    return digest[: len("sha256:") + 12]
