"""Label names: when two are the same, and what a tagging scheme means."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

MAX_LABELS = 10_000
_ENTITY_TAG = re.compile(r"[BIESLU]-\S+|[BIO]", re.IGNORECASE)

Entity = tuple[str, int, int]  # Its type, its first word, and the word after its last.


def label_key(name: str) -> str:
    """Equal for names that differ only in case, or in how their words are joined."""
    key = re.sub(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])", "_", normalize("NFC", name).strip().casefold())
    return "not_entailment" if key == "non_entailment" else key


def is_entity_tag(tag: str) -> bool:
    return bool(_ENTITY_TAG.fullmatch(tag))


def marks_entities(tags: Iterable[str]) -> bool:
    tags = set(tags)
    return all(map(is_entity_tag, tags)) and (any("-" in tag for tag in tags) or tags >= {"B", "O"})


def entities(tags: Sequence[str]) -> list[Entity]:
    """Reads IOB1, IOB2, BIOES and BILOU alike, as conlleval does: any I- may open an entity."""
    found: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, kind = tag[0].upper(), tag[2:]
        if prefix in "IEL" and kind == open_type:
            found[-1] = (kind, found[-1][1], index + 1)
        elif prefix != "O":
            found.append((kind, index, index + 1))
        open_type = kind if prefix in "BI" else None
    return found


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    converted = ["O"] * len(tags)
    for kind, start, stop in entities(tags):
        suffix = f"-{kind}" if kind else ""
        converted[start:stop] = [f"B{suffix}"] + [f"I{suffix}"] * (stop - start - 1)
    return tuple(converted)
