"""Readers of the English and German captions of WMT 2016's multimodal translation task.

A sample is three lists of word ids: the source between `<s>` and `<e>`, the target after `<s>`, and
the target before `<e>`. The ids 0, 1 and 2 are `<s>`, `<e>` and `<unk>`.
"""

import tarfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from imperative.core.arguments import one_of
from imperative.core.errors import not_offered
from imperative.dataset import common
from imperative.reader import Reader

__all__ = ["get_dict", "test", "train", "validation"]
__getattr__ = not_offered(__name__)

DATA_URL = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz"
DATA_MD5 = "0c38be43600334966403524a40dcd81e"
_MARKS = "<s>", "<e>", "<unk>"
_START, _END, _UNKNOWN = range(len(_MARKS))
_MOST_WORDS = {"en": 11250, "de": 19220}  # in the order of the files' columns


def _pairs(part: str) -> Iterator[dict[str, list[str]]]:
    with tarfile.open(common.download(DATA_URL, "wmt16", DATA_MD5)) as archive:
        for line in archive.extractfile(f"wmt16/{part}") or ():
            if len(columns := line.decode().strip().split("\t")) == 2:
                yield dict(zip(_MOST_WORDS, map(str.split, columns), strict=True))


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """A dict from words to ids for `lang`, `"en"` or `"de"`, or with `reverse` from ids to words.

    It has at most `dict_size` entries: the three marks, and then the most frequent training words.
    """
    size = min(dict_size, _MOST_WORDS[one_of(lang, "lang", tuple(_MOST_WORDS))])
    counts = Counter(word for pair in _pairs("train") for word in pair[lang])
    words = [*_MARKS, *(word for word, _ in counts.most_common(size - len(_MARKS)))]
    return dict(enumerate(words)) if reverse else {word: i for i, word in enumerate(words)}


def _reader(part: str, src_dict_size: int, trg_dict_size: int, src_lang: str) -> Reader:
    trg_lang = "de" if src_lang == "en" else "en"
    ids = {src_lang: get_dict(src_lang, src_dict_size), trg_lang: get_dict(trg_lang, trg_dict_size)}

    def samples() -> Iterator[Any]:
        for pair in _pairs(part):
            source, target = ([ids[lang].get(w, _UNKNOWN) for w in pair[lang]] for lang in ids)
            yield [_START, *source, _END], [_START, *target], [*target, _END]

    return samples


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """A reader of the training pairs, from `src_lang`, `"en"` or `"de"`, to the other language.

    The two sizes are those of the vocabularies, as in `get_dict`. Rarer words become `<unk>`.
    """
    return _reader("train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """As `train`, but it reads the test pairs."""
    return _reader("test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """As `train`, but it reads the validation pairs."""
    return _reader("val", src_dict_size, trg_dict_size, src_lang)
