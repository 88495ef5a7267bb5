"""Paddle's other way to start data-parallel training, which also leads to `DataParallel`.

A script that uses it starts so::

    fleet.init(is_collective=True)
    model = fleet.distributed_model(model)
    optimizer = fleet.distributed_optimizer(optimizer)
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.distributed.fleet import recompute as recompute
from imperative.distributed.fleet import utils
from imperative.distributed.fleet.collective import Fleet
from imperative.distributed.fleet.strategy import DistributedStrategy

__all__ = [
    "DistributedStrategy",
    "Fleet",
    "barrier_worker",
    "distributed_model",
    "distributed_optimizer",
    "distributed_scaler",
    "init",
    "is_first_worker",
    "utils",
    "worker_index",
    "worker_num",
]
__getattr__ = _not_offered(
    __name__,
    lambda _: "Of fleet, only data parallelism is offered: see docs/reference/distributed.fleet.md",
)

_fleet = Fleet()
init, barrier_worker = _fleet.init, _fleet.barrier_worker
distributed_model, distributed_optimizer = _fleet.distributed_model, _fleet.distributed_optimizer
worker_index, worker_num = _fleet.worker_index, _fleet.worker_num
is_first_worker, distributed_scaler = _fleet.is_first_worker, _fleet.distributed_scaler
