"""The network that make_fluid.py saves and open_fluid.py loads, as a program and as a layer."""

import numpy as np
import paddle.fluid as fluid


def batch():
    rng = np.random.RandomState(0)
    return {
        "image": rng.randn(6, 1, 8, 8).astype("float32"),
        "label": rng.randint(0, 3, (6, 1)).astype("int64"),
    }


def program():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        image = fluid.layers.data("image", [1, 8, 8])
        label = fluid.layers.data("label", [1], dtype="int64")
        x = fluid.layers.batch_norm(fluid.layers.conv2d(image, 4, 3, bias_attr=False), act="relu")
        out = fluid.layers.fc(fluid.layers.pool2d(x, 2, pool_stride=2), 3, act="softmax")
        loss = fluid.layers.mean(fluid.layers.cross_entropy(out, label))
        test = main.clone(for_test=True)
        fluid.optimizer.Adam(fluid.layers.exponential_decay(0.01, 10, 0.5)).minimize(loss)
    return main, startup, test, out, loss


class Net(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = fluid.dygraph.Conv2D(1, 4, 3, bias_attr=False)
        self.norm = fluid.dygraph.BatchNorm(4, act="relu")
        self.pool = fluid.dygraph.Pool2D(2, pool_stride=2)
        self.fc = fluid.dygraph.Linear(36, 3, act="softmax")

    def forward(self, x):
        return self.fc(fluid.layers.reshape(self.pool(self.norm(self.conv(x))), [-1, 36]))

    def optimizer(self):
        rate = fluid.dygraph.ExponentialDecay(0.01, 10, 0.5)
        return fluid.optimizer.Adam(rate, parameter_list=self.parameters())

    def step(self, optimizer, feed):
        image, label = (fluid.dygraph.to_variable(feed[key]) for key in ("image", "label"))
        loss = fluid.layers.mean(fluid.layers.cross_entropy(self(image), label))
        loss.backward()
        optimizer.minimize(loss)
        self.clear_gradients()
        return loss.numpy()
