"""Numbering the words of a text."""

from collections import Counter
from typing import TypeAlias

# As in Paddle, a word of the text is bytes, and a marker such as "<unk>" is a string.
Word: TypeAlias = bytes | str
UNKNOWN = "<unk>"


def numbered(counts: Counter[Word], cutoff: int) -> dict[Word, int]:
    """The words seen more than `cutoff` times, the most frequent first, and then `UNKNOWN`."""
    words = [word for word, count in counts.items() if count > cutoff]
    words.sort(key=lambda word: (-counts[word], word.encode() if isinstance(word, str) else word))
    return {word: i for i, word in enumerate([*words, UNKNOWN])}
