"""The settings of a fleet job."""

from typing import Any

from imperative.comm import buckets, world

# These change how the model is split or trained, so they must stay off.
_LACKING = (
    "adaptive_localsgd", "amp", "asp", "auto", "auto_search", "dgc", "elastic", "fp16_allreduce",
    "gradient_merge", "lamb", "lars", "localsgd", "pipeline", "qat", "recompute", "semi_auto",
    "sharding", "sync_batch_norm", "tensor_parallel",
)  # fmt: skip
_INSTEAD = {
    "amp": "use amp.auto_cast",
    "gradient_merge": "call backward several times under DataParallel.no_sync",
    "lamb": "use optimizer.Lamb",
    "recompute": "use fleet.utils.recompute",
    "sync_batch_norm": "use nn.SyncBatchNorm",
}
# These tune NCCL, cuDNN and Paddle's executor, and change no result.
_HINTS = (
    "build_strategy", "conv_workspace_size_limit", "cudnn_", "execution_strategy", "fuse_",
    "hierarchical_allreduce_", "nccl_comm_num", "sync_nccl_allreduce",
    "use_hierarchical_allreduce", "without_graph_optimization",
)  # fmt: skip


class DistributedStrategy:
    """Fleet's settings. Data parallelism is the only strategy, and turning on another is an error.

    `fuse_grad_size_in_MB` and `last_comm_group_size_MB` are the sizes of `DataParallel`'s buckets.
    """

    find_unused_parameters = False
    fuse_grad_size_in_MB: float = buckets.USUAL_MEGABYTES  # noqa: N815 - Paddle's name
    last_comm_group_size_MB: float = buckets.LAST_MEGABYTES  # noqa: N815

    def __init__(self) -> None:
        vars(self)["hybrid_configs"] = {"dp_degree": -1, "mp_degree": 1, "pp_degree": 1}
        for name in _LACKING:
            vars(self).update({name: False, f"{name}_configs": {}})

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LACKING and value:
            remedy = _INSTEAD.get(name, "only data parallelism is")
            raise NotImplementedError(f"the strategy {name!r} is not offered; {remedy}")
        if name == "hybrid_configs":
            expect_data_parallelism(value)
        if not hasattr(self, name) and not name.startswith(_HINTS):
            raise AttributeError(f"DistributedStrategy has no setting {name!r}")
        super().__setattr__(name, value)


def expect_data_parallelism(hybrid_configs: dict[str, Any]) -> None:
    for key, degree in hybrid_configs.items():
        if key == "dp_degree":
            if degree > 1:  # Paddle raises a degree that is too low to the number of ranks
                world.expect_size(degree, f"dp_degree is {degree}", unset=-1)
        elif key.endswith("_degree") and degree != 1:
            raise NotImplementedError(
                f"{key} must be 1, since only data parallelism is offered; got {degree}"
            )
