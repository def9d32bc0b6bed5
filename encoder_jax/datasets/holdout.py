"""Holds out a share of some examples, so that no text is on both sides."""

import collections
from collections.abc import Iterator, Sequence

from scipy.cluster.hierarchy import DisjointSet

from encoder_jax.datasets.overlap import Content, nested

_MOST_HELD_OUT = 0.35


def held_out(
    contents: Sequence[Content],
    ranks: Sequence[str],
    share: float,
    labels: Sequence[Sequence[str]] | None = None,
) -> set[int]:
    """The indexes of about `share` of the examples: whole groups, those of lowest rank first.

    Where shared texts tie nearly all examples together, fewer of them are allowed to count.
    """
    wanted, best = share * len(contents), set[int]()
    # Keeping every text on one side is worth a larger split than was asked for.
    most = max(1, 1.5 * wanted, _MOST_HELD_OUT * len(contents))
    for links in _ways_to_link(contents):
        groups = sorted(_groups(links), key=lambda group: min(ranks[i] for i in group))
        best = max(best, _take(groups, wanted, most, labels or [()] * len(contents)), key=len)
        if 2 * len(best) >= wanted:
            break
        most = max(1, 1.5 * wanted)
    return best


def _ways_to_link(contents: Sequence[Content]) -> Iterator[list[tuple[str, ...]]]:
    """For each example, what ties it to others. The strictest way comes first."""
    # A phrase goes with only the longest text that has it, or common ones would tie all together.
    homes: dict[str, str] = {}
    for inner, outer in nested({content.whole for content in contents if content.nests}):
        homes[inner] = max(homes.get(inner, ""), outer, key=lambda text: (len(text), text))
    yield [(c.whole, homes.get(c.whole, c.whole), *c.texts) for c in contents]
    for part in slice(1), slice(1, None), slice(0):
        yield [(content.whole, *content.texts[part]) for content in contents]


def _groups(links: Sequence[tuple[str, ...]]) -> list[set[int]]:
    groups, first = DisjointSet(range(len(links))), dict[str, int]()
    for index, own in enumerate(links):
        for link in own:
            groups.merge(index, first.setdefault(link, index))
    return groups.subsets()


def _take(
    groups: list[set[int]], wanted: float, most: float, labels: Sequence[Sequence[str]]
) -> set[int]:
    held: set[int] = set()
    left = collections.Counter(name for names in labels for name in names)
    for group in sorted(groups, key=lambda group: len(group) > wanted):
        if len(held) >= (wanted / 2 if len(group) > wanted else wanted):
            break
        taken = collections.Counter(name for index in group for name in labels[index])
        # The last examples of a label stay where they can teach it.
        if len(held) + len(group) <= most and all(left[name] > n for name, n in taken.items()):
            left.subtract(taken)
            held |= group
    return held
