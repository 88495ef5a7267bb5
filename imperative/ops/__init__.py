"""The primitives and the functions made of them, one file for each family.

Ops of other families are reached through Tensor's methods, which keeps the imports free of cycles.
"""
