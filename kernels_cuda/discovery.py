"""Finding the cards that work."""

import numpy as np

from kernels_cuda.runtime import driver, toolkit
from kernels_cuda.runtime.compilation import OLDEST, binary_of
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import Out

_EXTRAS = {12: "cuda12", 13: "cuda"}  # by the major version of CUDA


@kernel
def _clear(out: Out) -> None:
    out[0] = 0


def _driver_problem() -> str:
    major, needed = int(driver.version().partition(".")[0]), toolkit.versions().major
    if major >= needed:
        return ""
    problem = f"the driver supports CUDA {driver.version()}, and {needed} is needed; update it"
    if major in _EXTRAS:
        return f'{problem}, or run pip install ".[{_EXTRAS[major]}]" in a new environment'
    return problem


def cards() -> tuple[list[driver.Card | None], str, bool]:
    """Each card or None, why one is None, and whether that leaves none at all."""
    found = [driver.Card(index) for index in range(driver.card_count())]
    if not found:
        return [], "the driver sees no GPU", False
    if problem := _driver_problem():
        return [], problem, True
    usable = [card if card.capability >= OLDEST else None for card in found]
    problem = "; ".join(
        "{} ({}) has compute capability {}.{}, and {}.{} is needed".format(
            card, card.name, *card.capability, *OLDEST
        )
        for card in found
        if card not in usable
    )
    if first := next(filter(None, usable), None):
        # Only building a kernel shows that the compiler is whole. It opens no context on the card.
        binary_of(_clear.variant((np.dtype(np.float32),)), first.capability)
    return usable, problem, first is None
