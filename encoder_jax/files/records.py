"""What the reader yields, what it is told, and the bad rows that it finds."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from encoder_jax.errors import UserError
from encoder_jax.files.text import Lines
from encoder_jax.runtime import log

_FAULTS_SHOWN = 5


class Record(NamedTuple):
    where: str  # The file, and last the number of its line or row.
    cells: dict[str, Any]


class ClassName(str):
    """A label that the source stores as a number, together with the names of all its classes."""

    number: int
    names: tuple[str, ...]

    @classmethod
    def of(cls, number: int, names: tuple[str, ...]) -> "ClassName":
        """A number that has no name, such as -1, is written out."""
        name = cls(names[number] if 0 <= number < len(names) else number)
        name.number, name.names = number, names
        return name


@dataclasses.dataclass(frozen=True)
class Options:
    encoding: str = ""
    subset: str = ""  # A workbook's sheet.
    header: Sequence[str] | None = None  # For a table without one. Empty numbers its columns.
    expected: Collection[str] = ()  # Column names by which a header is told from a title or prose.
    only_expected: bool = False  # Whether other columns may be left unread.
    held: bool = False  # Whether the caller keeps all records in memory.
    # Reads a file that is plain text. Without it, such a file is taken for a table.
    prose: Callable[[Lines, str], Iterator[Record]] | None = None

    def count_expected(self, names: Collection[str]) -> int:
        return len(set(map(simple, names)) & set(map(simple, self.expected)))


@functools.lru_cache(1024)
def simple(name: str) -> str:
    """Equal for column names that differ only in case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def listed(names: Collection[str]) -> str:
    return ", ".join(f"{name!r:.30}" for name in [*names][:20]) or "none"


def find_column(names: Collection[str], wanted: Sequence[str], where: str, flag: str) -> str:
    """The first of `wanted` that is there, in any letter case."""
    for name in wanted:
        if name in names:
            return name
        if len(alike := [own for own in names if simple(own) == simple(name)]) == 1:
            return alike[0]
    raise UserError(
        f"{where} has no field {wanted[0]!r}; it has {listed(names)}. Name it with {flag}."
    )


class Faults:
    """Collects bad rows, so that one message can name several."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self.labels: collections.Counter[str] = collections.Counter()  # Those of the bad rows.

    def add(self, where: str, fault: str, label: str = "") -> None:
        self.found.append(f"{where}: {fault}")
        self.labels.update(filter(None, [label]))

    def settle_rows(self, skip: bool, good: int, classes: Collection[str] = ()) -> None:
        """Advises skipping them only if most rows, and every class, would be left."""
        lost = [name for name, count in self.labels.items() if count > 1 and name not in classes]
        advice = "Mend these rows, or leave them out with --skip-bad-rows."
        if len(self.found) >= good:
            advice = "That is most of the rows. Check the task, the columns and the file's layout."
        elif lost:
            advice = f"Mend these rows: no other row has the label {lost[0]!r:.40}."
        self.settle(advice, skip)

    def settle(self, advice: str = "Mend these rows.", skip: bool = False) -> None:
        if not self.found:
            return
        more = len(self.found) - _FAULTS_SHOWN
        shown = "\n".join(self.found[:_FAULTS_SHOWN] + [f"and {more:,} more."] * (more > 0))
        if not skip:
            raise UserError(f"{shown}\n{advice}")
        log.warning("Left out %s bad rows.\n%s", f"{len(self.found):,}", shown)
