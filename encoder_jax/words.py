"""What counts as a word, in scripts that put spaces between words and in those that do not."""

import unicodedata

import regex

# Sets of characters, for patterns in the syntax of `regex.V1`. Vowel signs are marks, not letters.
LETTER = r"[\p{L}\p{M}\p{N}_]"
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
UNSPACED = "[[" + "".join(rf"\p{{{name}}}" for name in _SCRIPTS) + rf"\u30fc]&&{LETTER}]"
_CHARACTER = rf"{UNSPACED}\p{{M}}*"

_WORDS = regex.compile(rf"{_CHARACTER}|[{LETTER}--{UNSPACED}]+|[^{LETTER}\s\p{{P}}]", regex.V1)
_SEPARATORS = regex.compile(rf"({_CHARACTER})|\s+", regex.V1)


def words(text: str) -> list[str]:
    """For comparing texts: without case or punctuation, and in one Unicode spelling.

    In a script without spaces, each character stands for a word.
    """
    return _WORDS.findall(folded(text))


def split(text: str) -> list[str]:
    """As `str.split`, but also around each character of a script without spaces."""
    return text.split() if text.isascii() else list(filter(None, _SEPARATORS.split(text)))


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
