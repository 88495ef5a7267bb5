"""What `import paddle` finds in a process that was started under `imperative run`."""

import importlib.util
import sys
from pathlib import Path

if importlib.util.find_spec("imperative") is None:  # run from a checkout, without installing
    sys.path.append(str(Path(__file__).parents[3]))

from imperative.cli import aliasing

aliasing.install()
