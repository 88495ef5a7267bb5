"""The primitives, one file for each family: their rules, and the functions made from them.

Rules reach ops of other families through Tensor's methods, which keeps these files from importing
each other in circles.
"""

import imperative.core  # noqa: F401 - the import cycle with core must be entered there
