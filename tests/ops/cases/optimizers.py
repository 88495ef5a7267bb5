from support import references as ref
from support.case import LARGE, Last, step

import imperative as paddle


def update(name, kind, settings, **options):
    def op(weight, first, second):
        weight = weight.detach().clone()
        weight.stop_gradient = False
        optimizer = getattr(paddle.optimizer, kind)(0.1, parameters=[weight], **settings)
        for grad in first, second, first * 0:
            weight.grad = grad
            optimizer.step()
        return weight.detach()

    def reference(weight, first, second):
        return ref.train(weight, [first, second, first * 0], kind.lower(), **options)

    atol = 2e-6 if "Adam" in kind or kind == "RMSProp" else 1e-7
    return step(name, op, reference, Last(LARGE), LARGE, Last(LARGE), is_update=True, atol=atol)


CASES = [
    update("sgd", "SGD", {"weight_decay": 0.3}, decay=0.3),
    update("momentum", "Momentum", {}),
    update(
        "nesterov",
        "Momentum",
        {"use_nesterov": True, "weight_decay": 0.3},
        nesterov=True,
        decay=0.3,
    ),
    update("adam", "Adam", {"epsilon": 0.1, "weight_decay": 0.3}, epsilon=0.1, decay=0.3),
    update("amsgrad", "Adam", {"epsilon": 1e-3, "amsgrad": True}, amsgrad=True),
    update("adamw", "AdamW", {"epsilon": 1e-3, "weight_decay": 0.3}, decay=0.3),
    update("rmsprop", "RMSProp", {"epsilon": 1e-3, "momentum": 0.5, "centered": True}),
    update("adagrad", "Adagrad", {"epsilon": 1e-3}),
    update("adadelta", "Adadelta", {"epsilon": 1e-3, "weight_decay": 0.3}, decay=0.3),
]
