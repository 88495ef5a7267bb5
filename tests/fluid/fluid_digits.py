"""A script of 2019, which trains, saves, reloads and predicts, static and dygraph."""

from __future__ import print_function

from collections import Iterable

import numpy as np
import paddle
import paddle.fluid as fluid
from paddle.fluid.dygraph.base import to_variable
from paddle.fluid.dygraph.nn import FC, Conv2D, Pool2D
from paddle.fluid.optimizer import AdamOptimizer

place = fluid.CUDAPlace(0)
BATCH_SIZE = 64 // fluid.core.get_cuda_device_count()
train_reader = paddle.batch(
    paddle.reader.shuffle(paddle.dataset.mnist.train(), buf_size=500), batch_size=BATCH_SIZE
)
test_data = list(paddle.dataset.mnist.test()())
test_images = np.array([x[0].reshape(1, 28, 28) for x in test_data]).astype("float32")
test_labels = np.array([x[1] for x in test_data]).astype(np.int)
assert isinstance(test_data, Iterable)


def static_mode():
    img = fluid.layers.data(name="img", shape=[1, 28, 28], dtype="float32")
    label = fluid.layers.data(name="label", shape=[1], dtype="int64")
    hidden = fluid.nets.simple_img_conv_pool(
        input=img, filter_size=5, num_filters=20, pool_size=2, pool_stride=2, act="relu"
    )
    hidden = fluid.layers.dropout(fluid.layers.batch_norm(hidden), 0.2)
    prediction = fluid.layers.fc(input=hidden, size=10, act="softmax")
    avg_loss = fluid.layers.mean(fluid.layers.cross_entropy(input=prediction, label=label))
    acc = fluid.layers.accuracy(input=prediction, label=label)
    test_program = fluid.default_main_program().clone(for_test=True)
    rate = fluid.layers.piecewise_decay([63], [0.002, 0.0005])
    fluid.optimizer.Adam(learning_rate=rate).minimize(avg_loss)

    exe = fluid.Executor(place)
    feeder = fluid.DataFeeder(feed_list=[img, label], place=place)
    exe.run(fluid.default_startup_program())
    for epoch in xrange(2):
        for data in train_reader():
            loss, lr = exe.run(feed=feeder.feed(data), fetch_list=[avg_loss, rate])
        print("epoch %d, loss %f, rate %f" % (epoch, np.array(loss), lr))
    fluid.io.save_persistables(exe, "checkpoint")
    fluid.io.save_inference_model("model", ["img"], [prediction], exe)

    with fluid.scope_guard(fluid.core.Scope()):
        fluid.io.load_persistables(exe, "checkpoint")
        print("accuracy %f" % exe.run(test_program, feeder.feed(test_data), [acc])[0])
    with fluid.scope_guard(fluid.core.Scope()):
        program, feed_names, targets = fluid.io.load_inference_model("model", exe)
        results = exe.run(program, feed={feed_names[0]: test_images}, fetch_list=targets)
        print("accuracy %f" % np.mean(np.argmax(results[0], 1) == test_labels))


class MNIST(fluid.dygraph.Layer):
    def __init__(self, name_scope):
        super(MNIST, self).__init__(name_scope)
        self._conv = Conv2D(self.full_name(), 20, 5, act="relu", use_cudnn=False)
        self._pool = Pool2D(self.full_name(), pool_size=2, pool_stride=2)
        self._fc = FC(self.full_name(), 10, act="softmax")

    def forward(self, inputs):
        return self._fc(fluid.layers.dropout(self._pool(self._conv(inputs)), 0.2))


def dygraph_mode():
    with fluid.dygraph.guard(place):
        mnist, adam = MNIST("mnist"), AdamOptimizer(learning_rate=0.002)
        for epoch in xrange(2):
            for data in train_reader():
                img = to_variable(np.array([x[0].reshape(1, 28, 28) for x in data]))
                label = to_variable(np.array([x[1] for x in data]).astype("int64").reshape(-1, 1))
                label.stop_gradient = True
                avg_loss = fluid.layers.mean(fluid.layers.cross_entropy(mnist(img), label))
                avg_loss.backward()
                adam.minimize(avg_loss)
                mnist.clear_gradients()
            print("epoch %d, loss %f" % (epoch, avg_loss.numpy()))
        fluid.save_dygraph(mnist.state_dict(), "eager")
        fluid.save_dygraph(adam.state_dict(), "eager")
        mnist.eval()
        print(
            "accuracy %f"
            % np.mean(mnist(to_variable(test_images)).numpy().argmax(1) == test_labels)
        )

    with fluid.dygraph.guard(place):
        mnist = MNIST("mnist")
        model_dict, _ = fluid.load_dygraph("eager")
        mnist.load_dict(model_dict)
        mnist.eval()
        print(
            "accuracy %f"
            % np.mean(mnist(to_variable(test_images)).numpy().argmax(1) == test_labels)
        )


if __name__ == "__main__":
    static_mode()
    dygraph_mode()
