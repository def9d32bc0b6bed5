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
MAX_FILE_LINES = 2**25  # Likewise. Short lines take far more memory than their characters.
MAX_COLUMNS = 2**14  # As in Excel.

_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_ARCHIVES = {
    b"PK\x03\x04": "zip",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


@contextlib.contextmanager
def open_bytes(path: paths.Path) -> Iterator[IO[bytes]]:
    """Opens a file for reading, and unzips it if it is gzipped, whatever its name."""
    try:
        with path.open("rb") as file:
            if not file.seekable():
                raise UserError(f"{path} is a pipe. Save what it gives to a file.")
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


def read_lines(
    path: paths.Path, limit: int = MAX_CHARACTERS, total: int | None = None
) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its ending, of a file that fits in memory."""
    with open_bytes(path) as file:
        _measure(file, str(path), total or MAX_FILE_CHARACTERS)
        yield from decode_lines(file, str(path), limit)


def read_whole(
    path: paths.Path, limit: int = MAX_CHARACTERS, total: int | None = None
) -> list[str]:
    return [line for _, line in read_lines(path, limit, total)]


def _measure(file: IO[bytes], name: str, total: int) -> None:
    """A pass that keeps nothing, so that a refusal takes little time and no memory."""
    text = io.TextIOWrapper(file, _encoding(peek(file, 4096), name), "surrogateescape")
    size = lines = 0
    with contextlib.suppress(UnicodeError):  # `decode_lines` will say where.
        while block := text.read(2**20):
            size, lines = size + len(block), lines + block.count("\n")
            require_within(size, total, "characters", name)
            require_within(lines, MAX_FILE_LINES, "lines", name)
    text.detach().seek(0)


def require_small(file: IO[bytes], name: str) -> None:
    """For an archive or a Parquet file, whose contents are measured in bytes."""
    file.seek(MAX_FILE_CHARACTERS)
    if file.read(1):
        raise too_large(name, MAX_FILE_CHARACTERS, "bytes, once unzipped")
    file.seek(0)


def require_within(count: int, limit: int, unit: str, where: str) -> None:
    if count > limit:
        raise too_large(where, limit, unit)


def too_large(
    where: paths.PathLike, limit: int = MAX_FILE_CHARACTERS, unit: str = "characters"
) -> UserError:
    return UserError(f"{where} is over the limit of {limit:,} {unit}.")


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
                raise too_large(f"{name}, line {number}", limit)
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
    except UnicodeError:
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
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{name} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    for marks, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(marks):
            return encoding
    # UTF-16 without a mark shows as zeros in every other byte.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 100:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
