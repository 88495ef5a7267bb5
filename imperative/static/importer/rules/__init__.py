"""What each of Paddle's ops computes, in our own functions. `registry` says how to write a rule."""

from imperative.static.importer.rules import basic  # noqa: F401
from imperative.static.importer.rules.registry import rule_for

__all__ = ["rule_for"]
