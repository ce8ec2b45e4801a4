"""A strict, forward-only tar reader. `tarfile` is several times slower, and takes damage for the end."""

import hashlib
import io
import posixpath
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol

from envspec.oci import limits
from envspec.oci.limits import Damaged, OverLimit

BLOCK = 512
END_BLOCK = bytes(BLOCK)  # Two of these close an archive.
SPARSE_MAP = b"GNU.sparse.map"  # Offsets and lengths, with commas between. Older forms are turned into it.
MAX_DIGITS = 20  # Of a decimal number: enough for 64 bits.
MemberKind = Literal["file", "folder", "link", "hardlink", "sparse", "other"]
FILE_KINDS = ("file", "sparse")
# User, group, modification time in seconds, and a short hash of any extended attributes.
# It is a plain tuple because one is made for every member, and a layer may have millions.
Attributes = tuple[int, int, int, str]

# A header's name, mode, size, type flag, link target, magic and name prefix.
_HEADER = struct.Struct("100s8s16x12s20xc100s8s80x155s12x")
_UID = slice(108, 116)
_GID = slice(116, 124)
_SIZE = slice(124, 136)
_MTIME = slice(136, 148)
_CHECKSUM = slice(148, 156)
_TYPE_FLAG = slice(156, 157)
_BLANK_CHECKSUM = 8 * ord(" ")  # The checksum counts its own field as spaces.
_ADLER_MODULUS = 65521

# The old GNU sparse format has a table in the header, which may go on in blocks of its own.
_OLD_SPARSE_TABLE = slice(386, 482)
_OLD_SPARSE_CONTINUES = 482
_OLD_SPARSE_REAL_SIZE = slice(483, 495)
_OLD_SPARSE_BLOCK_TABLE = 504  # The table's bytes in a further block. The next byte says if another follows.
_OLD_SPARSE_FIELD = 12  # Each row has two: an offset and a length.

# Type flags.
_PAX_HEADER, _GLOBAL_HEADER, _LONG_NAME, _LONG_LINK, _OLD_SPARSE = b"x", b"g", b"L", b"K", b"S"
_EXTENSIONS = frozenset({_PAX_HEADER, _GLOBAL_HEADER, _LONG_NAME, _LONG_LINK})
_KINDS: dict[bytes, MemberKind] = {
    b"0": "file",
    b"\0": "file",
    b"7": "file",
    b"1": "hardlink",
    b"2": "link",
    b"5": "folder",
    _OLD_SPARSE: "sparse",
}
_WITHOUT_CONTENT = frozenset({b"1", b"2", b"3", b"4", b"5", b"6"})  # Links, devices, folders and pipes.

_MAX_EXTENSION_BYTES = 1 << 20
_MAX_EXTENSIONS = 16


class Source(Protocol):
    """The bytes of an archive. `skip` returns how many bytes it skipped."""

    def read(self, size: int, /) -> bytes: ...

    def skip(self, size: int, /) -> int: ...

    def tell(self) -> int: ...


class Member(NamedTuple):
    path: str  # Absolute and normalised.
    kind: MemberKind
    size: int
    mode: int
    target: str  # A symbolic link's text, or the absolute path that a hard link names.
    header: bytes
    extended: dict[bytes, bytes]  # The records of its extended headers, which override `header`.
    stored_size: int  # Less than `size` for a sparse file.

    def attributes(self) -> Attributes:
        """Return the user, group, modification time, and a short hash of any extended attributes."""
        header = self.header
        if not self.extended:  # With no extended header, the plain one has it all.
            return _parse_number(header[_UID]), _parse_number(header[_GID]), _parse_number(header[_MTIME]), ""
        xattrs = sorted(record for record in self.extended.items() if record[0].startswith(b"SCHILY.xattr."))
        xattrs_hash = hashlib.sha256(repr(xattrs).encode()).hexdigest()[:16] if xattrs else ""
        return (
            self._number(b"uid", _UID),
            self._number(b"gid", _GID),
            self._number(b"mtime", _MTIME),
            xattrs_hash,
        )

    def _number(self, key: bytes, field: slice) -> int:
        """Read a number from the extended header, without its fraction, or else from the plain header."""
        if text := self.extended.get(key):
            return _parse_decimal(text.partition(b".")[0])
        return _parse_number(self.header[field])


class Content:
    """One member's bytes, as the forward-only stream that a scanner reads."""

    def __init__(self, source: Source, member: Member) -> None:
        self._source = source
        self._member = member
        self._at = 0

    def read(self, size: int = -1, /) -> bytes:
        left = self._member.size - self._at
        size = left if size < 0 else min(size, left)
        data = self._source.read(size)
        self._advance(len(data), expected=size)
        return data

    def skip(self, size: int, /) -> None:
        if size < 0:
            raise io.UnsupportedOperation("a layer is read forward only")
        size = min(size, self._member.size - self._at)
        self._advance(self._source.skip(size), expected=size)

    def seek(self, offset: int, /) -> int:
        self.skip(offset - self._at)
        return self._at

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return False

    def _advance(self, size: int, expected: int) -> None:
        """Move on by the `size` bytes that the archive gave. Fewer than expected means it is truncated."""
        self._at += size
        if size < expected:
            raise _truncated(self._member.path)


def members(source: Source, *, require_end: bool = False) -> Iterator[Member]:
    """Yield each member of the archive. The caller may read any amount of its content from `source`.

    With `require_end`, an archive without its closing blocks is damaged. Some builders leave those blocks
    out, so set it only where no digest would show that the stream was cut short.
    """
    while member := _next_member(source, require_end):
        end = source.tell() + member.stored_size
        yield member
        unread = end - source.tell()
        padding = -member.stored_size % BLOCK
        if source.skip(unread + padding) < unread:
            raise _truncated(member.path)


def is_header(block: bytes) -> bool:
    """Tell whether this is a whole block with a correct header checksum."""
    checksum_field = block[_CHECKSUM]
    try:
        stated = _parse_number(checksum_field)
    except Damaged:
        return False
    # The low half of Adler-32 is 1 + the sum of the bytes, modulo 65521, and is far faster than sum().
    byte_sum = (zlib.adler32(block) & 0xFFFF) - 1
    computed = byte_sum - sum(checksum_field) + _BLANK_CHECKSUM
    return len(block) == BLOCK and (computed - stated) % _ADLER_MODULUS == 0


def _next_member(source: Source, require_end: bool) -> Member | None:
    """Read any extended headers, and the header that they belong to. Return None at the archive's end."""
    extended: dict[bytes, bytes] = {}
    for _ in range(_MAX_EXTENSIONS):
        header = source.read(BLOCK)
        if not is_header(header):
            # After an extended header, the stream may not simply stop.
            _check_end(source, header, require_end=require_end or bool(extended))
            return None
        flag = header[_TYPE_FLAG]
        if flag not in _EXTENSIONS:
            return _parse_member(source, header, extended)
        extended.update(_read_extension(source, flag, _parse_number(header[_SIZE])))
    raise Damaged("its tar data has an endless run of extended headers")


def _check_end(source: Source, block: bytes, *, require_end: bool) -> None:
    """Raise Damaged unless `block`, which is not a header, is a proper end of the archive."""
    offset = source.tell() - len(block)
    if block == END_BLOCK and not source.read(BLOCK).strip(b"\0"):  # Zeros, then more zeros or nothing.
        return
    if not block and not require_end:  # The stream just stops, with no closing blocks.
        return
    if offset == 0:
        raise Damaged("it is not a tar archive")
    if len(block) < BLOCK:
        raise Damaged("its tar data ends early, so it is truncated")
    raise Damaged(f"its tar header at byte {offset:,} is corrupt")


def _parse_member(source: Source, header: bytes, extended: dict[bytes, bytes]) -> Member:
    """Combine a header with the `extended` records that came before it, which override its fields."""
    name, mode_field, size_field, flag, link, magic, prefix = _HEADER.unpack(header)
    name = name.partition(b"\0")[0]
    link = link.partition(b"\0")[0]
    if prefix[0] and magic.startswith(b"ustar\0"):  # This format splits a long name over two fields.
        name = prefix.partition(b"\0")[0] + b"/" + name
    kind = _KINDS.get(flag, "other")

    stored_size = _parse_decimal(extended[b"size"]) if extended.get(b"size") else _parse_number(size_field)
    if flag in _WITHOUT_CONTENT:
        stored_size = 0
    size = stored_size

    if extended:
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
        link = extended.get(b"linkpath") or link
        # A sparse file is stored without its holes, so its real size is stated apart.
        real_size = extended.get(b"GNU.sparse.realsize") or extended.get(b"GNU.sparse.size")
        if real_size and kind == "file":
            kind = "sparse"
            size = _parse_decimal(real_size)
    if flag == _OLD_SPARSE:
        size = _parse_number(header[_OLD_SPARSE_REAL_SIZE])
        extended[SPARSE_MAP] = _read_old_sparse_map(source, header)
    elif kind == "file" and name.endswith(b"/"):  # This is how the oldest format marks a folder.
        kind = "folder"

    path = normalise_path(name)
    _check_sizes(path, size, stored_size)
    target = ""
    if kind == "hardlink":
        target = normalise_path(link)
    elif kind == "link":
        target = _decode_path(link)
    mode = _parse_number(mode_field) & 0o7777
    # The arguments are positional because keywords are slower, and this runs for every file of an image.
    return Member(path, kind, size, mode, target, header, extended, stored_size)


def _check_sizes(path: str, size: int, stored_size: int) -> None:
    if size < 0 or stored_size < 0:
        raise Damaged(f"{path} has a negative size")
    if stored_size > limits.MAX_FILE_BYTES:
        raise OverLimit(f"{path} is larger than {limits.size_text(limits.MAX_FILE_BYTES)}")


def _read_old_sparse_map(source: Source, header: bytes) -> bytes:
    """Read an old GNU sparse table, and return it in the form of SPARSE_MAP."""
    table = bytearray(header[_OLD_SPARSE_TABLE])
    continues = header[_OLD_SPARSE_CONTINUES] != 0
    while continues:
        block = source.read(BLOCK)
        table += block[:_OLD_SPARSE_BLOCK_TABLE]
        continues = len(block) == BLOCK and block[_OLD_SPARSE_BLOCK_TABLE] != 0
        _check_extension_size(len(table))
    pairs = []
    row_size = 2 * _OLD_SPARSE_FIELD
    for start in range(0, len(table), row_size):
        row = bytes(table[start : start + row_size])
        if row[0]:  # An unused row is all zeros.
            offset, length = row[:_OLD_SPARSE_FIELD], row[_OLD_SPARSE_FIELD:]
            pairs.append(b"%d,%d" % (_parse_number(offset), _parse_number(length)))
    return b",".join(pairs)


def _check_extension_size(size: int) -> None:
    if not 0 <= size <= _MAX_EXTENSION_BYTES:
        raise OverLimit(f"a tar header is larger than {limits.size_text(_MAX_EXTENSION_BYTES)}")


def _read_extension(source: Source, flag: bytes, size: int) -> dict[bytes, bytes]:
    """Read an extended header of any type as PAX records."""
    _check_extension_size(size)
    data = source.read(size)
    if len(data) < size:
        raise _truncated("a tar header")
    source.skip(-size % BLOCK)
    if flag == _PAX_HEADER:
        return _parse_pax_records(data)
    if flag == _GLOBAL_HEADER:
        return {}  # Engines ignore global headers.
    key = b"path" if flag == _LONG_NAME else b"linkpath"
    return {key: data.partition(b"\0")[0]}


def _parse_pax_records(data: bytes) -> dict[bytes, bytes]:
    """Parse lines of the form "LENGTH KEY=VALUE", where LENGTH counts the whole line."""
    records = {}
    sparse_numbers = []
    at = 0
    while at < len(data):
        length = data[at : at + 8].partition(b" ")[0]
        start = at + len(length) + 1
        end = at + _parse_decimal(length)
        key, equals, value = data[start : max(start, end)].partition(b"=")
        if not equals or end > len(data) or not value.endswith(b"\n"):
            raise Damaged("an extended tar header is corrupt")
        records[key] = value[:-1]
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):  # These two repeat for each stretch.
            sparse_numbers.append(value[:-1])
        at = end
    if sparse_numbers:
        records[SPARSE_MAP] = b",".join(sparse_numbers)
    return records


def _parse_number(field: bytes) -> int:
    """Parse a header's number, which is octal text, or binary if it is too large for that."""
    try:
        return int(field.rstrip(b"\0 ") or b"0", 8)
    except ValueError:
        if field[0] == 0xFF:  # This marks a negative binary number.
            return int.from_bytes(field, "big", signed=True)
        if field[0] == 0x80:  # This marks a positive one.
            return int.from_bytes(field[1:], "big")
        # Engines also accept padding in front, and leftovers behind the first NUL.
        if digits := re.fullmatch(rb"[\0 ]*([0-7]+)(?:\0.*)?", field, re.DOTALL):
            return int(digits[1], 8)
        raise Damaged("a tar header has a corrupt number") from None


def _parse_decimal(text: bytes) -> int:
    if len(text) > MAX_DIGITS or not text.removeprefix(b"-").isdigit():
        raise Damaged("an extended tar header has a corrupt number")
    return int(text)


def _decode_path(name: bytes) -> str:
    if len(name) > limits.MAX_PATH_BYTES:
        raise OverLimit(f"a path is longer than {limits.MAX_PATH_BYTES:,} bytes")
    if b"\0" in name:
        raise Damaged("a path has a NUL byte in it")
    return name.decode("utf-8", "surrogateescape")


def normalise_path(name: bytes) -> str:
    """Make a member's name absolute, and refuse one that leads outside the root."""
    text = _decode_path(name).strip("/").removeprefix("./")
    if not text.startswith((".", "/")) and "/." not in text and "//" not in text:
        return f"/{text}"  # Nearly every path is normal already, and normpath is slow.
    text = posixpath.normpath(text.lstrip("/"))
    if text == ".." or text.startswith("../"):
        raise Damaged(f"the path {text} leads outside the root")
    return "/" if text == "." else f"/{text}"


def _truncated(place: str) -> Damaged:
    return Damaged(f"it ends inside {place}, so it is truncated")
