"""Checking eager code against its trace, and gradients against finite differences."""
