"""The locks for what threads may share. A thread that needs both takes `update` first."""

import os
import threading


class _Locks:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        # For a change of a `grad`, and for all of a run that reads state and later stores it.
        self.update = threading.RLock()
        # For one write in place, as a draw is. No code of the user's runs under it.
        self.write = threading.RLock()


locks = _Locks()

if hasattr(os, "register_at_fork"):  # a lock may be held by a thread that the child does not have
    os.register_at_fork(after_in_child=locks.renew)
