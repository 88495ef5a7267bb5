"""Paddle's private names, as far as published code uses them. None of this is public API.

Importing the package attaches the attributes and makes the module paths importable. The modules
that stand behind those paths load when a script first asks for one of their names.
"""

from imperative.compat import attributes, paths, release

attributes.attach()
paths.install()
release.inherit()
