"""Tensors, op definitions and dispatch. Internal: the public names are re-exported elsewhere."""
