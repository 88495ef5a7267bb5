"""Training one model in several processes, called ranks, over MPI.

Start a script with `mpiexec -n N python SCRIPT`, wrap its model in `DataParallel`, and give each
rank its share of the data with `io.DistributedBatchSampler`. Without a launcher, the same script
runs as a job of one rank, and needs no MPI.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.distributed import fleet
from imperative.distributed import parallel as parallel
from imperative.distributed.batches import even_batches
from imperative.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
)
from imperative.distributed.parallel import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    spawn,
)

__all__ = [
    "ParallelEnv",
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "even_batches",
    "fleet",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
    "spawn",
]

_REASONS = {"launch": "Start the script with mpiexec -n N python SCRIPT"}
__getattr__ = _not_offered(__name__, _REASONS.get)
