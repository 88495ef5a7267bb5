"""`GradScaler`: loss scaling, which keeps small float16 gradients from vanishing."""

from imperative.optimizer.loss_scaling import AmpScaler


class GradScaler(AmpScaler):
    """Multiplies the loss by a scale, and divides the gradients by it before a step.

    A step whose gradients overflow changes nothing. After `decr_every_n_nan_or_inf` of those in a
    row, the scale is multiplied by `decr_ratio`, and after `incr_every_n_steps` good steps in a row
    by `incr_ratio`. Without `use_dynamic_loss_scaling` it stays as it is.

    >>> w = to_tensor([1.0], stop_gradient=False)
    >>> optimizer, scaler = paddle.optimizer.SGD(0.25, [w]), GradScaler(init_loss_scaling=8)
    >>> for factor in 2.0, float("inf"):
    ...     scaler.scale(w * factor).backward()
    ...     scaler.step(optimizer)
    ...     scaler.update()
    ...     optimizer.clear_grad()
    >>> w.tolist(), scaler.state_dict()["scale"].tolist()
    ([0.5], [4.0])
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        super().__init__(
            enable,
            init_loss_scaling,
            incr_ratio,
            decr_ratio,
            incr_every_n_steps,
            decr_every_n_nan_or_inf,
            use_dynamic_loss_scaling,
        )
