"""Mikolov's text of the Penn Treebank. A sample is n word ids, or a sentence and its next words."""

import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core.arguments import integer, one_of
from imperative.dataset import common
from imperative.dataset.vocabulary import UNKNOWN, Word, numbered
from imperative.reader import Reader

__all__ = ["DataType", "build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"


class DataType:
    """What a sample is: an n-gram, or a whole sentence."""

    NGRAM, SEQ = 1, 2


def _sentences(part: str) -> Iterator[list[Word]]:
    name = f"./simple-examples/data/ptb.{part}.txt"
    with tarfile.open(common.download(URL, "imikolov", MD5)) as archive:
        for line in archive.extractfile(name) or ():
            yield ["<s>", *line.split(), "<e>"]


def build_dict(min_word_freq: int = 50) -> dict[Word, int]:
    """The ids of the words that occur more than `min_word_freq` times."""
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
    """For sentences, a positive `n` is the greatest length."""
    return _reader("train", word_idx, n, data_type)


def test(word_idx: Mapping[Word, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """As `train`, from the validation text."""
    return _reader("valid", word_idx, n, data_type)
