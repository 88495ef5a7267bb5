"""The plain data that rules see."""

from imperative.serialization.paddle_programs.description import PIR, Block, Declaration, Node

__all__ = ["PIR", "Block", "Declaration", "Node"]
