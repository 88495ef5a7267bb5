"""What a launcher such as mpiexec or srun has told this process, and failing so that it notices.

Nothing here starts MPI, which can be done only once for each rank.
"""

import contextlib
import faulthandler
import io
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# The variables for the rank, the number of ranks and the rank on this machine. Some launchers leave
# the last two to MPI. Slurm's come late, since an mpiexec within a Slurm job leaves them at the
# values for its own helpers.
_SPELLINGS = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_ID", "", "MPI_LOCALRANKID"),  # mpiexec -pmi-port
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ("PMIX_RANK", "", ""),
    ("PALS_RANKID", "", "PALS_LOCAL_RANKID"),
    ("ALPS_APP_PE", "", ""),
    ("PMI_RANK", "", ""),
]
# The rank and the number of ranks, from launchers whose processes MPI cannot join: Paddle's,
# torchrun and its relatives, and horovodrun.
_FOREIGN_SPELLINGS = [
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
]
_PARENT = "IMPERATIVE_PARENT_RANK"  # what a rank tells the processes that it starts
_FORWARDING_SECONDS = 0.3  # for the launcher to pass on a rank's last words

mpi_abort: Callable[[], object] | None = None  # once MPI has started


class Launch(NamedTuple):
    rank: int
    size: int | None
    local_rank: int | None
    source: str  # the variable that shows it


def switch(name: str) -> bool | None:
    value = os.environ.get(name) or None
    if value not in (None, "0", "1"):
        raise ValueError(f"{name} must be 0 or 1, or unset; got {value!r}")
    return None if value is None else value == "1"


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def launch() -> Launch | None:
    """None if this process is on its own."""
    if switch("IMPERATIVE_DISTRIBUTED") is False:
        return None
    if told := os.environ.get(_PARENT):
        own, count, local = map(int, told.split())
        return Launch(own, count, local, _PARENT)
    for rank_name, size_name, local_name in _SPELLINGS:
        rank, size = _number(rank_name), _number(size_name)
        if rank is None or (size_name and size is None):
            continue
        if size is None or size > 1:
            return Launch(rank, size, _number(local_name), size_name or rank_name)
        # A Slurm step of one task may be a shell, in which another launcher was started.
        if rank_name != "SLURM_PROCID" or os.environ.get("PMIX_NAMESPACE", "").startswith("slurm."):
            break
    return None


def expect_no_other_launcher() -> None:
    if switch("IMPERATIVE_DISTRIBUTED") is False:
        return
    for rank, size in _FOREIGN_SPELLINGS:
        if rank in os.environ and (count := _number(size) or 1) > 1:
            raise RuntimeError(
                f"{size} is {count}, but no MPI launcher started this process. Use mpiexec -n "
                f"{count}, or set IMPERATIVE_DISTRIBUTED=0 for separate runs."
            )


def tell_children(rank: int, size: int, local_rank: int) -> None:
    os.environ[_PARENT] = f"{rank} {size} {local_rank}"


def is_child() -> bool:
    """Whether a rank started this process, which has inherited the launcher's variables."""
    return _PARENT in os.environ or multiprocessing.parent_process() is not None


def _die_by_signal() -> None:
    """Before MPI has started, mpiexec would take a plain exit for the end of this rank's work."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def end_job(reason: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # the job must end even if a stream is closed
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"{reason.rstrip()}\n")  # in one piece, since other ranks write too
        sys.stderr.flush()
    time.sleep(_FORWARDING_SECONDS)
    (mpi_abort or _die_by_signal)()


def watch_for_failure() -> None:
    """Have an uncaught exception end every rank, since the others would wait for this one."""
    if (launched := launch()) is None or is_child():
        return
    usual, process = sys.excepthook, os.getpid()

    def report(*failure: Any) -> None:
        # A Ctrl-C reaches all ranks, and one may be saving its work. They then end together.
        if os.getpid() != process or (mpi_abort and failure[0] is KeyboardInterrupt):
            usual(*failure)
            return
        with contextlib.redirect_stderr(io.StringIO()) as text, contextlib.suppress(Exception):
            usual(*failure)
        end_job(f"Rank {launched.rank} failed, which ends the job.\n{text.getvalue()}")

    sys.excepthook = report


def show_stack_on_signals() -> None:
    """On a crash or a SIGTERM. Nothing can be shown on a SIGKILL."""
    # Open MPI sends SIGTERM to all the other ranks, whose stacks would bury the cause.
    is_open_mpi = "OMPI_COMM_WORLD_RANK" in os.environ
    with contextlib.suppress(AttributeError, OSError, ValueError):  # Windows, or no real stderr
        faulthandler.enable(all_threads=False)
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and not is_open_mpi:
            faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
            os.register_at_fork(after_in_child=lambda: faulthandler.unregister(signal.SIGTERM))
