"""Freeze the `imperative` that Python finds: python tests/saved/freeze.py RELEASE"""

import argparse
import contextlib
import importlib.machinery
import lzma
import shutil
import sys
import tempfile
from pathlib import Path

import imperative

SAVED = Path(__file__).resolve().parent


class _RelativeLoader(importlib.machinery.SourceFileLoader):
    """Programs record the file that made each op, which must not be a path of this machine."""

    def get_code(self, fullname):
        return compile(self.get_data(self.path), Path(self.path).name, "exec")


def _record(folder):
    from released import api, files, ops, pickles, transcripts, write

    lines = list(api.lines())
    (folder / "api.txt").write_text("\n".join(lines) + "\n")
    write(folder / "references.pickle.xz", pickles.references(lines))
    write(folder / "objects.pickle.xz", pickles.objects())
    (folder / "files").mkdir()
    with contextlib.chdir(folder / "files"):
        files.write()
    write(folder / "files.pickle.xz", files.results(folder / "files"))
    (folder / "saved-ops.txt").write_text("".join(" ".join(f) + "\n" for f in ops.saved_forms()))
    (folder / "op-types.txt").write_text("\n".join(ops.types()) + "\n")
    for name in "errors.txt", "programs.txt":
        (folder / name).write_text(transcripts.transcript(name))


def _refuse_local_paths(folder):
    places = SAVED, Path(imperative.__file__).parent, Path(tempfile.gettempdir())
    for path in filter(Path.is_file, folder.rglob("*")):
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        if any(bytes(place) in content for place in places):
            sys.exit(f"{path.name} holds a path of this machine")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the name of the new folder: the release's commit")
    target = SAVED / parser.parse_args().release
    if target.exists():
        sys.exit(f"{target} exists, and a frozen release is never written again")
    package = str(SAVED / "lib" / "released")
    sys.path[0] = str(SAVED / "lib")
    sys.path_importer_cache[package] = importlib.machinery.FileFinder(
        package, (_RelativeLoader, [".py"])
    )
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "release")).mkdir()
        _record(folder)
        _refuse_local_paths(folder)
        shutil.copytree(folder, target)
    print(f"Froze {Path(imperative.__file__).parent} in {target}")


if __name__ == "__main__":
    main()
