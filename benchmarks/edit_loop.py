"""Time the demo's first training step after each of three edits to a copy of the kernels."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from startup import FIRST_STEPS, timed

EDITS = {
    "a comment": ("elementwise.py", "# this way round", "# in this order"),
    "one kernel": ("batch_norm.py", "taken * value[c]", "value[c] * taken"),
    "a shared helper": ("runtime/streaming.py", "offset + AHEAD", "AHEAD + offset"),
}

if __name__ == "__main__":
    print("| Edit | Kernels compiled | First step, s |\n|---|---|---|")
    # `python -c` imports from the current folder first.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy = Path(folder, "kernels_cpu")
        shutil.copytree(Path(__file__).parents[1] / copy.name, copy)
        timed(folder, "-c", FIRST_STEPS["demo"])
        for name, (file, old, new) in EDITS.items():
            text = (copy / file).read_text()
            assert old in text, name
            (copy / file).write_text(text.replace(old, new))
            seconds, count = timed(folder, "-c", FIRST_STEPS["demo"])
            print(f"| {name} | {count} | {seconds:.1f} |", flush=True)
