"""What each release saved still loads, runs and trains on as it did."""

import runpy
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "saved" / "lib"))
from released import RELEASES, SAVED, assert_same, files, ops, read, user

RESULTS = [
    pytest.param(release / "files", reader, recorded, id=f"{release.name}/{reader}")
    for release in RELEASES
    for reader, recorded in read(release / "files.pickle.xz").items()
]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.mark.parametrize(("folder", "reader", "recorded"), RESULTS)
def test_a_file_works_after_loading(folder, reader, recorded):
    assert_same(files.read(folder, reader), recorded)


@each_release
def test_saved_ops_keep_their_names_and_attributes(release):
    written = {name: set(attributes) for name, *attributes in ops.saved_forms()}
    for name, *attributes in map(str.split, (release / "saved-ops.txt").read_text().splitlines()):
        assert written[name] >= set(attributes), name


@each_release
def test_operations_keep_their_types(release):
    with user.fresh_state():
        assert set((release / "op-types.txt").read_text().split()) <= set(ops.types())


@each_release
def test_a_frozen_release_is_not_written_again(release, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["freeze.py", release.name])
    with pytest.raises(SystemExit, match="never written again"):
        runpy.run_path(str(SAVED / "freeze.py"), run_name="__main__")
