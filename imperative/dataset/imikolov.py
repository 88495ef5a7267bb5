"""Readers of Mikolov's text of the Penn Treebank, for language models.

Words are bytes, and each sentence is put between the marks `"<s>"` and `"<e>"`.
"""

import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core.arguments import integer, one_of
from imperative.core.errors import not_offered
from imperative.dataset import common
from imperative.dataset.vocabulary import UNKNOWN, Word, numbered
from imperative.reader import Reader

__all__ = ["DataType", "build_dict", "test", "train"]
__getattr__ = not_offered(__name__)

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"


class DataType:
    """The choices of `data_type`: `NGRAM` for runs of `n` words, and `SEQ` for whole sentences."""

    NGRAM, SEQ = 1, 2


def _sentences(part: str) -> Iterator[list[Word]]:
    name = f"./simple-examples/data/ptb.{part}.txt"
    with tarfile.open(common.download(URL, "imikolov", MD5)) as archive:
        for line in archive.extractfile(name) or ():
            yield ["<s>", *line.split(), "<e>"]


def build_dict(min_word_freq: int = 50) -> dict[Word, int]:
    """A dict from words to ids, for those that occur more than `min_word_freq` times.

    It counts in the training and validation texts. The most frequent word has id 0, and `"<unk>"`
    has the last.
    """
    counts = Counter(word for part in ("train", "valid") for s in _sentences(part) for word in s)
    return numbered(counts, min_word_freq)


def _reader(part: str, word_idx: Mapping[Word, int], n: int, data_type: int) -> Reader:
    is_ngram = one_of(data_type, "data_type", (DataType.NGRAM, DataType.SEQ)) == DataType.NGRAM
    if is_ngram:
        integer(n, "n", minimum=1)

    def samples() -> Iterator[Any]:
        for sentence in _sentences(part):
            ids = [word_idx.get(word, word_idx[UNKNOWN]) for word in sentence]
            if is_ngram:
                yield from (tuple(ids[i : i + n]) for i in range(len(ids) - n + 1))
            elif n <= 0 or len(ids) - 1 <= n:
                yield ids[:-1], ids[1:]

    return samples


def train(word_idx: Mapping[Word, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """A reader of the training text, with the word ids of `word_idx`, which `build_dict` gives.

    For `DataType.NGRAM`, a sample is a tuple of `n` consecutive ids. For `DataType.SEQ`, it is a
    pair of lists: a sentence's ids, and the id that follows each. A positive `n` then leaves out
    the sentences whose lists are longer than that.
    """
    return _reader("train", word_idx, n, data_type)


def test(word_idx: Mapping[Word, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """As `train`, but it reads the validation text."""
    return _reader("valid", word_idx, n, data_type)
