"""The envelope of a model file: a JSON header and a run of arrays, under one checksum."""

import json
import math
import os
import stat
import struct
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from hterf._input.values import show

Path = str | os.PathLike[str]

MAGIC = b"\x89HTERF\r\n"
VERSION = 2
PREFIX = struct.Struct("<8sIIQ")  # magic, version, the header's bytes, the file's bytes
CHECKSUM = struct.Struct("<I")  # CRC-32 of all that comes before it
RETRY_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0)  # seconds


class ModelFileError(ValueError):
    """The file is not a model, is damaged, or is in a newer format than this release reads."""


def seal(header: bytes, arrays: bytes, version: int = VERSION) -> bytes:
    size = PREFIX.size + len(header) + len(arrays) + CHECKSUM.size
    content = b"".join([PREFIX.pack(MAGIC, version, len(header), size), header, arrays])
    return content + CHECKSUM.pack(zlib.crc32(content))


def pack(header: dict[str, Any], arrays: Iterable[np.ndarray]) -> bytes:
    return seal(
        json.dumps(header, allow_nan=False, separators=(",", ":")).encode(),
        b"".join(np.asarray(array, array.dtype.newbyteorder("<")).tobytes() for array in arrays),
    )


class Arrays:
    """Hands out a file's arrays in order. No byte serves twice, so memory follows the file size."""

    def __init__(self, content: memoryview) -> None:
        self.rest = content

    def take(self, name: str, dtype: Any, *shape: int) -> np.ndarray:
        """The next array, as an aligned copy in this machine's byte order."""
        stored = np.dtype(dtype).newbyteorder("<")
        size = math.prod(shape) * stored.itemsize
        if size > len(self.rest):
            raise ModelFileError(f"its {name} would run past the end of the file.")
        content, self.rest = self.rest[:size], self.rest[size:]
        return np.frombuffer(content, stored).astype(dtype).reshape(shape)

    def finite(self, name: str, *shape: int) -> np.ndarray:
        numbers = self.take(name, np.float64, *shape)
        require(np.isfinite(numbers).all(), f"its {name} are not all finite.")
        return numbers

    def finish(self) -> None:
        require(not self.rest, "it has bytes that its header does not describe.")


def unpack(content: bytes) -> tuple[int, Any, Arrays]:
    """The format's version, the header and the arrays."""
    header_end = PREFIX.size + _header_size(content[: PREFIX.size], len(content))
    body = memoryview(content)[: -CHECKSUM.size]
    require(
        CHECKSUM.pack(zlib.crc32(body)) == content[len(body) :],
        "its checksum is wrong, so it has changed since it was saved. Copy it again.",
    )
    try:
        header = json.loads(content[PREFIX.size : header_end].decode())
    except ValueError, RecursionError:
        raise ModelFileError("its header is not JSON.") from None
    return PREFIX.unpack_from(content)[1], header, Arrays(body[header_end:])


def _header_size(prefix: bytes, file_size: int) -> int:
    require(
        prefix.startswith(MAGIC),
        f"it is not an hterf model, as it starts with {show(prefix[: len(MAGIC)])}. "
        "Pass a file that a forest's save() wrote.",
    )
    require(len(prefix) == PREFIX.size, "it is truncated. Copy it again.")
    _, version, header_size, size = PREFIX.unpack(prefix)
    require(
        version <= VERSION,
        f"it is in format {version}, and this release reads up to {VERSION}. Upgrade hterf.",
    )
    require(version > 0, f"format {version} does not exist.")
    require(
        size == file_size,
        f"it is {'truncated' if file_size < size else 'too long'}: it has {file_size:,} bytes "
        f"where {size:,} were saved. Copy it again.",
    )
    require(PREFIX.size + header_size + CHECKSUM.size <= size, "its header is too long.")
    return header_size


def require(valid: object, fault: str) -> None:
    if not valid:
        raise ModelFileError(fault)


def read_file(path: Path) -> bytes:
    """A file's bytes. A foreign one is refused on its first few, however large it is."""
    with open(path, "rb") as file:
        _header_size(file.read(PREFIX.size), os.fstat(file.fileno()).st_size)
        file.seek(0)
        return file.read()


def write_file(path: Path, content: bytes) -> None:
    """Replace the file in one step, keeping its permissions: readers see the old or the new."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"path must name a file, but {os.fspath(path)!r} is a folder or a device.")
    draft = os.path.join(os.path.dirname(target), f".hterf-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def _replace(draft: str, target: str) -> None:
    """Windows refuses while a reader, such as `load` or a virus scanner, has the target open."""
    for pause in RETRY_PAUSES:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)
