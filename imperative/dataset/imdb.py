"""Readers of Maas et al.'s film reviews from IMDB, for sentiment classification.

A sample is `(ids, label)`: a list of word ids, and 0 for a positive review or 1 for a negative one.
Words are bytes, in lower case and without punctuation.
"""

import re
import string
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping

from imperative.core.errors import not_offered
from imperative.dataset import common
from imperative.dataset.vocabulary import UNKNOWN, Word, numbered
from imperative.reader import Reader

__all__ = ["build_dict", "test", "train", "word_dict"]
__getattr__ = not_offered(__name__)

URL = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz"
MD5 = "7c2ac02c03563afcf9b574c7e56c153a"


def _reviews(pattern: str | re.Pattern[str]) -> Iterator[list[bytes]]:
    with tarfile.open(common.download(URL, "imdb", MD5)) as archive:
        for member in archive:
            if re.match(pattern, member.name) and (file := archive.extractfile(member)):
                yield file.read().translate(None, string.punctuation.encode()).lower().split()


def build_dict(pattern: str | re.Pattern[str], cutoff: int) -> dict[Word, int]:
    """A dict from words to ids, for those that occur more than `cutoff` times.

    It counts in the archive's files whose paths match the regular expression `pattern`. The most
    frequent word has id 0, and `"<unk>"` has the last.
    """
    return numbered(Counter(word for review in _reviews(pattern) for word in review), cutoff)


def word_dict() -> dict[Word, int]:
    """The usual vocabulary: `build_dict` of all the labelled reviews, with a cutoff of 150."""
    return build_dict(r"aclImdb/(train|test)/(pos|neg)/.*\.txt$", 150)


def _reader(part: str, word_idx: Mapping[Word, int]) -> Reader:
    samples = [
        ([word_idx.get(word, word_idx[UNKNOWN]) for word in review], label)
        for label, folder in enumerate(["pos", "neg"])
        for review in _reviews(rf"aclImdb/{part}/{folder}/.*\.txt$")
    ]
    return lambda: iter(samples)


def train(word_idx: Mapping[Word, int]) -> Reader:
    """A reader of the training reviews, positive ones first, with the word ids of `word_idx`."""
    return _reader("train", word_idx)


def test(word_idx: Mapping[Word, int]) -> Reader:
    """A reader of the test reviews, positive ones first, with the word ids of `word_idx`."""
    return _reader("test", word_idx)
