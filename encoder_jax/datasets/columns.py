"""Decides which columns hold the text, the label and the options."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from encoder_jax.errors import UserError

_PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "question", "text")),
    *((f"{stem}a", f"{stem}b") for stem in ("sentence", "text")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    *(("text", second) for second in ("textpair", "text2", "hypothesis")),
    ("question", "sentence"),
    ("query", "passage"),
)
_SINGLES = [(name,) for name in ("text", "sentence", "review", "comment", "content", "message")]
_CONTEXTS = ("context", "article", "passage", "text")
# For each kind, the usual names in order of preference. Two found in one tier are ambiguous.
_TEXTS: dict[str, Sequence[Sequence[tuple[str, ...]]]] = {
    "tagging": [[("tokens",), ("words",), ("token",), ("word",), ("form",)], _SINGLES],
    "span": [[("question", name) for name in _CONTEXTS]],
    "choice": [
        [("claim", "reason"), *((name, "question") for name in _CONTEXTS)],
        [(name,) for name in (*_CONTEXTS, "question", "premise")],
    ],
    "minimal_pair": [[("sentencegood", "sentencebad")]],
    "last_word": [[("text",), ("passage",)]],
}
_LABELS = {
    "tagging": ["tags tag nertags ner ne labels label", "upos"],
    "span": ["answers answer"],
    "choice": ["label answer correctlabelw0orw1 correct"],
    "regression": ["label score target rating similarity"],
}
_CLASSES = ["goldlabel", "label labels", "class category target sentiment quality isduplicate tags"]
_OPTION = re.compile(r"(option|choice|ending|warrant|answer)(\d+|[a-z])|[a-h]")
BOOKKEEPING = re.compile(r"id|idx|index|uid|unnamed\d*")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Names of columns. Those left empty are detected."""

    text: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    @property
    def named(self) -> tuple[str, ...]:
        return self.text + self.label + self.options


def simple(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def detect(cells: Mapping[str, Any], kind: str, given: Columns, where: str) -> Columns:
    """`cells` is the first row."""
    names = {simple(name): name for name in cells}

    def refuse(problem: str, flag: str) -> UserError:
        return UserError(
            f"{where}: {problem}. The columns are {', '.join(f'{c!r:.30}' for c in [*cells][:20])}."
            f"\nName it with --{flag}-column. If the file has no header, add --no-header and give "
            "the column's number."
        )

    def named(wanted: Sequence[str], flag: str) -> tuple[str, ...]:
        for name in wanted:
            if name not in cells and simple(name) not in names:
                raise refuse(f"there is no column {name!r}", flag)
        return tuple(name if name in cells else names[simple(name)] for name in wanted)

    def usual(tiers: Sequence[Sequence[tuple[str, ...]]], flag: str) -> tuple[str, ...]:
        for tier in tiers:
            found = [named(group, flag) for group in tier if names.keys() >= set(group)]
            if len(found) > 1:
                raise refuse(f"the {flag} could be {found[0][0]!r} or {found[1][0]!r}", flag)
            if found:
                return found[0]
        return ()

    label, options = named(given.label, "label"), named(given.options, "option")
    if not label and kind not in ("minimal_pair", "last_word"):
        tiers = [[(name,) for name in tier.split()] for tier in _LABELS.get(kind, _CLASSES)]
        if not (label := usual(tiers, "label")):
            raise refuse("no column is plainly the label (a test file may have none)", "label")
    if kind == "choice" and not options:
        options = usual([[("options",), ("choices",), ("endings",)]], "option") or tuple(
            name for key, name in names.items() if _OPTION.fullmatch(key) and name not in label
        )
        if not options:
            raise refuse("no columns are plainly the options", "option")
    text = named(given.text, "text") or usual(_TEXTS.get(kind, [_PAIRS, _SINGLES]), "text")
    if not text:
        text = tuple(
            name
            for key, name in names.items()
            if name not in label + options and not BOOKKEEPING.fullmatch(key)
        )
        if len(text) != 1:
            raise refuse("no column is plainly the text", "text")
    wanted = {"tagging": (1,), "last_word": (1,), "span": (2,), "minimal_pair": (2,)}
    if len(text) not in (counts := wanted.get(kind, (1, 2))):
        raise refuse(f"a {kind} task reads {' or '.join(map(str, counts))} text columns", "text")
    if len(label) > 1 and kind not in ("classification", "multilabel"):
        raise refuse(f"a {kind} task has one label column", "label")
    return Columns(text, label, options)
