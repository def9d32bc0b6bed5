"""Opens text files as people save them: gzipped or not, any Unicode encoding, any line ending."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from encoder_jax import paths
from encoder_jax.errors import UserError

MAX_CHARACTERS = 2**24  # In a line, and in a document.
MAX_FILE_CHARACTERS = 2**30  # In a file that is held in memory, once unzipped.

_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


@contextlib.contextmanager
def open_bytes(path: paths.Path) -> Iterator[IO[bytes]]:
    """Opens a file for reading, and unzips it if it is gzipped, whatever its name."""
    try:
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if peek(file, 2) == b"\x1f\x8b" else file
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a truncated or damaged gzip file: {error}.") from None
    except FileNotFoundError:
        raise UserError(f"There is no file {path}.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def peek(file: IO[Any], count: int) -> bytes:
    head = file.read(count)
    file.seek(0)
    return head


def read_lines(path: paths.Path, limit: int = MAX_CHARACTERS) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its ending."""
    with open_bytes(path) as file:
        yield from decode_lines(file, str(path), limit)


def read_whole(path: paths.Path) -> list[str]:
    lines, size = [], 0
    for _, line in read_lines(path, MAX_FILE_CHARACTERS):
        lines.append(line)
        size += len(line) + 8  # An empty line takes memory too.
        if size > MAX_FILE_CHARACTERS:
            raise too_large(path)
    return lines


def too_large(path: paths.PathLike) -> UserError:
    return UserError(f"{path} is over the limit of {MAX_FILE_CHARACTERS:,} characters.")


def decode_lines(
    file: IO[bytes], name: str, limit: int = MAX_CHARACTERS
) -> Iterator[tuple[int, str]]:
    encoding = _encoding(peek(file, 4096), name)
    # Escaping bad bytes, instead of failing on the buffer that holds them, finds their line.
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    text, number = io.TextIOWrapper(file, encoding, errors), 0
    try:
        while line := text.readline(limit + 1):
            number += 1
            line = line.removesuffix("\n").removeprefix("\ufeff")
            if len(line) > limit:
                raise UserError(f"{name}, line {number} is over the limit of {limit:,} characters.")
            if "\0" in line:
                raise UserError(
                    f"{name}, line {number} has a zero byte: the file is binary, not text."
                )
            if not is_unicode(line):
                raise UserError(
                    f"{name}, line {number} is not valid UTF-8. The file is binary, cut short, or "
                    "in a legacy encoding such as Windows-1252; save it as UTF-8."
                )
            yield number, line
    except UnicodeDecodeError:
        raise UserError(f"{name} is truncated or damaged {encoding} after line {number}.") from None


def is_unicode(text: str) -> bool:
    """False if `text` holds half of a surrogate pair."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _encoding(head: bytes, name: str) -> str:
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            raise UserError(f"{name} is a {kind} archive. Unpack it; only gzip is read directly.")
    for marks, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(marks):
            return encoding
    # UTF-16 without a mark shows as zeros in every other byte.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 100:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
