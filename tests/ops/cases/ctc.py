import numpy as np
from support import references as ref
from support.case import Case, labels

import imperative.nn.functional as F


def reference(logits, targets, frames, lengths, blank):
    """With probabilities, and a matrix of the allowed steps between states."""
    losses = []
    for n, chances in enumerate(np.exp(ref.log_softmax(logits)).swapaxes(0, 1)):
        states = np.full(2 * lengths[n] + 1, blank)
        states[1::2] = targets[n, : lengths[n]]
        steps = sum(np.eye(len(states), k=k) for k in (0, 1))
        steps += np.eye(len(states), k=2) * (states[:, None] != states)
        paths = np.eye(len(states))[0]
        for frame in chances[: frames[n]]:
            paths = paths @ steps * frame[states]
        losses.append(-np.log(paths[-2:].sum()) if paths[-2:].any() else 0.0)
    return np.array(losses)


def ctc(name, shape, targets, frames, lengths, blank=0, order=(0, 1, 2), **options):
    return Case(
        f"ctc_loss-{name}",
        lambda x, *rest: F.ctc_loss(x.transpose(order), *rest, blank, "none", zero_infinity=True),
        lambda x, *rest: reference(x.transpose(order), *rest, blank),
        [shape, *map(np.array, (targets, frames, lengths))],
        **options,
    )


CASES = [
    ctc(  # repeats, padding, an empty target, and too few frames
        "edges",
        (4, 4, 3),
        np.int32([[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 1, 1]]),
        [4, 3, 2, 4],
        [3, 2, 0, 3],
        blank=2,
    ),
    ctc(
        "threads",
        (31, 12, 9),
        1 + labels(8, 31, 9),
        [12] * 30 + [7],
        9 - labels(6, 31),
        0,
        (1, 0, 2),
    ),
]
