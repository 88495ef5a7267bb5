"""Keep a saved model for a new op: python tests/saved/add_op.py ROW, the id of one of its rows."""

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from support.op_table import CASES

from imperative import jit

(case,) = [case for case in CASES if case.id == sys.argv[1]]
stem = Path(__file__).with_name("ops") / case.id
if Path(f"{stem}.json").exists():
    sys.exit(f"{stem}.json exists, and a kept file is never written again")
arrays = case.sample()
tensors = case.tensors(arrays, "float32")
jit.save(case.run, stem, tensors)
results = {f"output_{i}": x for i, x in enumerate(case.expected(arrays))}
np.savez_compressed(f"{stem}.npz", *(x.numpy() for x in tensors), **results)
