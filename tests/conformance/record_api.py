"""Record the API table. Run it with a Python that has paddlepaddle 3.3.1:

python record_api.py [FAMILY ...]
"""

import sys
from pathlib import Path

import numpy as np
import paddle

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    sys.modules["imperative"] = paddle
    from support import api_table

    for family in sys.argv[1:] or api_table.families():
        results = {}
        for row in api_table.rows_of(family):
            try:
                results |= row.results()
            except Exception as error:
                error.add_note(f"in the row {row.id} of {family}")
                raise
        np.savez_compressed(api_table.FOLDER / f"{family}.npz", **results)
