"""Tensors, ops and the gradient graph. Internal: the public names are re-exported elsewhere."""

# Tensor's methods are ops, and ops make tensors. The cycle resolves if it is entered from here.
from imperative.core import tensor as tensor
