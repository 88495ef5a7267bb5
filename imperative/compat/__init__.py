"""Paddle's private names, as far as published code uses them. None of this is public API.

Importing the package attaches the attributes and makes the module paths importable. The modules
that stand behind those paths load when a script first asks for one of their names.
"""

import sys

from imperative.compat import attributes, paths, release
from imperative.compat.text import *  # noqa: F403
from imperative.core.errors import not_offered

__getattr__ = not_offered(__name__)  # Paddle has a module of this name, for other things

vars(sys.modules["imperative"])["paddle"] = sys.modules["imperative"]  # as Paddle imports itself
attributes.attach()
paths.install()
release.inherit()
