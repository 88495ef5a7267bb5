"""Tiny data sets, and a local server that stands in for their addresses."""

import functools
import gzip
import hashlib
import http.server
import io
import pickle
import struct
import tarfile
import threading

import numpy as np
import pytest

from imperative.vision.datasets import (
    MNIST,
    Cifar10,
    FashionMNIST,
    mnist,
)

PIXELS = (np.arange(3 * 28 * 28) % 251).astype("uint8").reshape(3, 28, 28)
IMAGES = struct.pack(">4I", 0x803, 3, 28, 28) + PIXELS.tobytes()
LABELS = struct.pack(">2I", 0x801, 3) + bytes([7, 0, 9])
PHOTOS = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype="uint8")


class Files(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[self.path]) + self.server.lost)
        self.end_headers()
        return self.wfile.write(self.server.files[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for every data set's address."""
    with http.server.HTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.asked, server.lost = {}, [], 0
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mnist, "_SYSTEM_FOLDER", tmp_path / "system")
        for split in "train", "t10k":
            server.files[f"/{split}-images-idx3-ubyte.gz"] = gzip.compress(IMAGES)
            server.files[f"/{split}-labels-idx1-ubyte.gz"] = gzip.compress(LABELS)
        server.files["/cifar.tar.gz"] = archive()
        sums = {name[1:-3]: hashlib.md5(data).hexdigest() for name, data in server.files.items()}
        for kind in MNIST, FashionMNIST:
            monkeypatch.setattr(kind, "URL_PREFIX", address)
            monkeypatch.setattr(kind, "MD5", sums)
        monkeypatch.setattr(Cifar10, "URL", address + "cifar.tar.gz")
        monkeypatch.setattr(Cifar10, "MD5", sums["cifar.tar"])
        threading.Thread(target=functools.partial(server.serve_forever, 0.01)).start()
        yield server
        server.shutdown()


def archive(**changes):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, first in [("data_batch_2", 3), ("test_batch", 5), ("data_batch_1", 1)]:
            batch = {"data": PHOTOS.reshape(2, -1), "labels": [first, first + 1]} | changes
            content = pickle.dumps({key.encode(): value for key, value in batch.items()}, 2)
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()
