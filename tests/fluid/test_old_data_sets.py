"""The readers of `dataset`, on made-up files in Paddle's cache folder."""

import hashlib
import io
import itertools
import tarfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from imperative.dataset import common, flowers, image, imdb, imikolov, wmt16


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts bytes, or an archive of them by name, in place of a module's published file."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def put(module, prefix, content):
        name = getattr(module, f"{prefix}URL").rpartition("/")[2]
        path = tmp_path / ".cache/paddle/dataset" / module.__name__.rpartition(".")[2] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for member, data in content.items():
                    (info := tarfile.TarInfo(member)).size = len(data)
                    archive.addfile(info, io.BytesIO(data))
        monkeypatch.setattr(module, f"{prefix}MD5", hashlib.md5(path.read_bytes()).hexdigest())

    return put


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def test_imikolov(cached):
    folder = "./simple-examples/data"
    texts = {f"{folder}/ptb.train.txt": b" a b a \n a c\n", f"{folder}/ptb.valid.txt": b"b a\n"}
    cached(imikolov, "", texts)
    ids = imikolov.build_dict(1)
    assert ids == {b"a": 0, "<e>": 1, "<s>": 2, b"b": 3, "<unk>": 4}
    assert list(imikolov.train(ids, 4)()) == [(2, 0, 3, 0), (0, 3, 0, 1), (2, 0, 4, 1)]
    assert list(imikolov.train(ids, 3, imikolov.DataType.SEQ)()) == [([2, 0, 4], [0, 4, 1])]
    assert list(imikolov.test(ids, 4)()) == [(2, 3, 0, 1)]
    with pytest.raises(ValueError, match="n must"):
        imikolov.train(ids, -1)


def test_imdb(cached):
    reviews = {"train/neg/0": b"Bad, bad film", "train/pos/1": b"film! " * 151, "test/neg/2": b"x"}
    cached(imdb, "", {f"aclImdb/{name}.txt": text for name, text in reviews.items()})
    assert (ids := imdb.word_dict()) == {b"film": 0, "<unk>": 1}
    assert list(imdb.train(ids)()) == [([0] * 151, 0), ([1, 1, 0], 1)]
    assert list(imdb.test(ids)()) == [([1], 1)]


def test_wmt16(cached):
    cached(wmt16, "DATA_", {"wmt16/train": b"a b b\tx y\nalone\n", "wmt16/test": b"b a\ty\n"})
    assert wmt16.get_dict("en", 4, reverse=True) == {0: "<s>", 1: "<e>", 2: "<unk>", 3: "b"}
    assert list(wmt16.test(4, 9)()) == [([0, 3, 2, 1], [0, 4], [4, 1])]
    assert list(wmt16.train(9, 4, "de")()) == [([0, 3, 4, 1], [0, 2, 3, 3], [2, 3, 3, 1])]
    with pytest.raises(ValueError, match="'fr'"):
        wmt16.train(9, 9, "fr")


def test_flowers(cached):
    red = written(lambda file: Image.new("RGB", (300, 256), (200, 0, 10)).save(file, "PNG"))
    cached(flowers, "DATA_", {f"jpg/image_0000{i}.jpg": red for i in (1, 2, 3)})
    cached(flowers, "LABEL_", written(lambda file: savemat(file, {"labels": [7, 8, 102]})))
    parts = {"tstid": [1, 3], "trnid": [2]}
    cached(flowers, "SETID_", written(lambda file: savemat(file, parts)))
    endless = flowers.train(mapper=lambda sample: sample[1], cycle=True)
    assert list(itertools.islice(endless(), 3)) == [6, 101, 6]
    ((pixels, label),) = flowers.test(use_xmap=False)()
    assert (pixels.dtype, label) == (np.float32, 7)
    expected = np.repeat([10 - 103.94, -116.78, 200 - 123.68], 224 * 224)
    np.testing.assert_allclose(pixels, expected, rtol=1e-6)


def test_crops():
    pixels = np.arange(20).reshape(4, 5)
    assert image.center_crop(pixels, 2).tolist() == [[6, 7], [11, 12]]
    assert {image.random_crop(pixels, 4)[0, 0] for _ in range(60)} == {0, 1}


def test_a_download_may_get_another_name(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    server.files["/a"], md5 = b"text", hashlib.md5(b"text").hexdigest()
    path = common.download(f"http://127.0.0.1:{server.server_port}/a", "set", md5, "b")
    assert (path, common.md5file(path)) == (str(tmp_path / ".cache/paddle/dataset/set/b"), md5)
