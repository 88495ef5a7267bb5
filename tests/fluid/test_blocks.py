"""Fluid's blocks, arrays and recurrent layers, beyond what is recorded from Paddle."""

import collections
import re

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import fluid, static
from imperative.fluid import layers
from imperative.fluid.layers import utils
from imperative.static import tensor_array


@pytest.fixture(autouse=True)
def own_programs():
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        yield


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def integer(value):
    return layers.fill_constant([1], "int64", value)


def run(fetches, program=None, **feed):
    return fluid.Executor().run(program, feed, fetches)


def start():
    fluid.Executor().run(fluid.default_startup_program())


def counted_loop(count):
    """A While's block, and the function that ends each iteration."""
    i, n = integer(0), integer(count)
    goes_on = layers.less_than(i, n)
    return layers.While(goes_on).block(), lambda: layers.less_than(
        layers.increment(i), n, cond=goes_on
    )


def test_a_gradient_that_reaches_a_variable_only_in_a_later_iteration():
    w = layers.create_parameter([1], "float32")
    early, late = layers.zeros([1], "float32"), layers.zeros([1], "float32")
    block, advance = counted_loop(3)
    with block:
        layers.assign(late + early, late)
        layers.assign(w * 2, early)
        advance()
    (grad,) = fluid.gradients(late, w)
    start()
    assert run([grad])[0].tolist() == [4]


def test_a_variable_keeps_its_name_when_it_is_written(tmp_path):
    x, total = fluid.data("x", [-1]), layers.create_tensor("float32", name="total")
    block, advance = counted_loop(2)
    with block:
        layers.assign(x * 2, total)
        advance()
    layers.increment(total)
    assert total.name == "total" and run(["total"], x=np.ones(2, "float32"))[0].tolist() == [3, 3]
    fluid.io.save_inference_model(str(tmp_path), ["x"], [total], fluid.Executor())
    loaded, _, fetches = fluid.io.load_inference_model(str(tmp_path), fluid.Executor())
    assert run(fetches, loaded, x=np.ones(1, "float32"))[0].tolist() == [3]


def test_a_block_prints_whenever_it_runs(capsys):
    total = integer(0)
    block, advance = counted_loop(3)
    with block:
        with layers.Switch() as switch, switch.case(layers.increment(total) > 1):
            layers.Print(total)
        advance()
    run([])
    assert re.findall(r"data: (.*)", capsys.readouterr().out) == ["[2]", "[3]"]


def test_dropout_in_a_step_is_off_in_a_clone_for_testing_and_is_saved_so(tmp_path):
    x, rnn = fluid.data("x", [-1, -1, 8]), layers.StaticRNN()
    with rnn.step():
        row = rnn.step_input(x)
        total = rnn.memory(shape=[-1, 8], batch_ref=row)
        rnn.update_memory(total, new := total + layers.dropout(row, 0.5))
        rnn.output(new)
    out, ones = rnn(), np.ones((3, 2, 8), "float32")
    steps = np.diff(run([out], x=ones)[0], axis=0)
    assert set(steps.flat) == {0, 1} and (steps[0] != steps[1]).any()
    testing = fluid.default_main_program().clone(for_test=True)
    assert_close(run([out], testing, x=ones)[0], ones.cumsum(0) / 2)
    assert run([out], testing, x=ones[:0])[0].size == 0
    fluid.io.save_inference_model(str(tmp_path), ["x"], [out], fluid.Executor())
    loaded, _, fetches = fluid.io.load_inference_model(str(tmp_path), fluid.Executor())
    assert_close(run(fetches, loaded, x=normal(5, 1, 8))[0], normal(5, 1, 8).cumsum(0) / 2)


def test_a_body_that_is_built_again_makes_its_parameters_once():
    def grow(rows):
        return layers.concat([rows, layers.fc(rows[-1:], 2)])

    layers.while_loop(
        lambda rows: layers.shape(rows)[0] < 3, grow, [layers.ones([1, 2], "float32")]
    )
    layers.fc(layers.ones([1, 2], "float32"), 2, bias_attr=False)
    names = [p.name for p in fluid.default_startup_program().all_parameters()]
    assert sorted(names) == ["fc_0.b_0", "fc_0.w_0", "fc_1.w_0"]


def test_an_array_grows_in_branches_within_a_loop():
    x = static.data("x", [-1, 2])
    x.stop_gradient = False
    kept = tensor_array.create_array("float32", [x[:1] * 0])

    def keep_if_positive(i):
        static.nn.cond(x[i, 0] > 0, lambda: kept.append(x[: i + 1]))
        return i + 1

    static.nn.while_loop(lambda i: i < paddle.shape(x)[0], keep_if_positive, [0])
    joined, sizes = tensor_array.tensor_array_to_tensor(kept, axis=0)
    rows = np.array([[1, 2], [-1, 3], [4, 5]], "float32")
    got = run([joined, sizes, *static.gradients(joined.sum(), x)], x=rows)
    assert got[0].tolist() == [[0, 0], [1, 2], *rows.tolist()] and got[1].tolist() == [1, 1, 3]
    assert got[2].tolist() == [[2, 2], [1, 1], [1, 1]]


@pytest.mark.parametrize("position", [-1, 1])
def test_reading_outside_an_array(position):
    array = layers.array_write(layers.ones([2], "float32"), integer(0))
    with pytest.raises((IndexError, ValueError), match="position"):
        run([layers.array_read(array, fluid.data("i", [1], "int64"))], i=np.array([position]))


def test_tensors_of_different_shapes_cannot_be_stacked():
    array = tensor_array.create_array("float32", [paddle.ones([n]) for n in (2, 1, 3)])
    with pytest.raises(ValueError, match=r"tensor_array_to_tensor.* the shape \[3, 3\]"):
        run([layers.tensor_array_to_tensor(array, 0, use_stack=True)[0]])


def test_arrays_are_lists_in_eager_code():
    with fluid.dygraph.guard():
        array = layers.array_write(layers.ones([2], "float32"), integer(0))
        layers.array_write(layers.zeros([2], "float32"), integer(1), array)
        assert layers.array_length(array) == 2 and layers.array_read(array, integer(1)) is array[1]
        assert layers.tensor_array_to_tensor(array, use_stack=True)[0].tolist() == [[1, 0], [1, 0]]
        with pytest.raises(IndexError, match="position 3 of an array of length 2"):
            layers.array_write(array[0], integer(3), array)
        with pytest.raises(RuntimeError, match="only for programs"), counted_loop(1)[0]:
            pass


def test_mistakes_in_blocks():
    x = layers.ones([2, 2], "float32")
    with pytest.raises(ValueError, match="never changes its condition"), counted_loop(1)[0]:
        layers.increment(x)
    with pytest.raises(ValueError, match=r"\[4, 2\] in the place of \[2, 2\]"), counted_loop(1)[0]:
        layers.assign(layers.concat([x, x]), x)
    with pytest.raises(TypeError, match="needs a bool variable"):
        layers.While(integer(1))
    with pytest.raises(ValueError, match="case before its default"):
        layers.Switch().default()
    with pytest.raises(ValueError, match="agree in dtype and rank"):
        layers.array_write(integer(0), integer(1), layers.array_write(x, integer(0)))
    with pytest.raises(ValueError, match="before anything is written"):
        layers.array_read(layers.create_array("float32"), integer(0))
    rnn = layers.StaticRNN()
    with pytest.raises(ValueError, match="within `with rnn.step"):
        rnn.step_input(x)
    with pytest.raises(ValueError, match="depends on the loop's steps"), rnn.step():
        rnn.memory(rnn.step_input(x) * 2)
    with pytest.raises(ValueError, match="one length, got 2 and 3"), rnn.step():
        rnn.step_input(layers.ones([3], "float32"))


@pytest.mark.parametrize("shape", [(5, 2, 3), (2, 5, 3)])
def test_cudnn_lstm_has_the_weights_of_todays_in_one_vector(shape):
    x, h, c = normal(*shape), normal(4, 2, 4), normal(4, 2, 4)[::-1].copy()
    with fluid.dygraph.guard():
        modern = paddle.nn.LSTM(3, 4, 2, "bidirectional", time_major=shape[1] == 2)
        out, states = modern(paddle.to_tensor(x), tuple(map(paddle.to_tensor, (h, c))))
        flat = [
            getattr(modern, f"{kind}_{side}_l{depth}{way}").numpy().ravel()
            for kind in ("weight", "bias")
            for depth in range(2)
            for way in ("", "_reverse")
            for side in ("ih", "hh")
        ]
    weights = fluid.initializer.NumpyArrayInitializer(np.concatenate(flat))
    inputs = fluid.data("x", [-1, *shape[1:]]), fluid.data("h", h.shape), fluid.data("c", c.shape)
    fetches = layers.lstm(*inputs, 5, 4, 2, is_bidirec=True, default_initializer=weights)
    start()
    for got, want in zip(run(list(fetches), x=x, h=h, c=c), [out, *states], strict=True):
        assert_close(got, want.numpy())


class Constant(layers.RNNCell):
    """Its state is its logits. It also keeps all its inputs, as a Transformer's cache does."""

    def call(self, x, states):
        logits, seen = states
        return logits, [logits, layers.concat([seen, layers.reshape(x, [-1, 1])], 1)]


def test_sampling_follows_the_softmax_with_a_state_that_grows():
    chances = np.array([0.1, 0.0, 0.6, 0.3], "float32")
    logits = layers.assign(np.tile(2 * np.log(chances + 1e-30), (1000, 1)))
    helper = layers.SampleEmbeddingHelper(lambda x: x, layers.zeros([1000], "int64"), 1, 2.0)
    inits = [logits, layers.zeros([1000, 0], "int64")]
    outputs, (_, seen) = layers.dynamic_decode(layers.BasicDecoder(Constant(), helper), inits, 3)
    paddle.seed(0)
    ids, seen = run([outputs.sample_ids, seen])
    assert ids.shape == (1000, 4) and (seen[:, 1:] == ids[:, :-1]).all()
    assert np.abs(np.bincount(ids.ravel()) / ids.size - chances).max() < 0.03


def test_eager_rnn_and_beam_search_agree_with_a_program():
    def translate(x):
        cell = layers.GRUCell(4, fluid.initializer.Normal(seed=1))
        _, state = layers.rnn(cell, x, sequence_length=layers.assign(np.array([3, 1])))
        embedded = lambda ids: fluid.one_hot(ids, 4)  # noqa: E731
        return state, layers.dynamic_decode(
            layers.BeamSearchDecoder(cell, 0, 1, 2, embedded), state, 3
        )[0]

    fetches = translate(fluid.data("x", [2, 3, 4]))
    start()
    state, ids = run(list(fetches), x=normal(2, 3, 4))
    with fluid.dygraph.guard():
        eager_state, eager_ids = translate(paddle.to_tensor(normal(2, 3, 4)))
    assert_close(eager_state.numpy(), state)
    assert eager_ids.tolist() == ids.tolist()


def test_nests():
    pair = collections.namedtuple("pair", "left right")
    nest = {"b": pair(1, [2, "three"]), "a": 4}
    assert utils.flatten(nest) == [4, 1, 2, "three"]
    doubled = utils.map_structure(lambda x, y: x + y, nest, nest)
    assert list(doubled.items()) == [("b", pair(2, [4, "threethree"])), ("a", 8)]
    assert type(doubled["b"]) is pair
    utils.assert_same_structure([1, (2,)], (3, [4]), check_types=False)
    for other, error in [((1, [2]), TypeError), ([[1], 2], ValueError), ([1], ValueError)]:
        with pytest.raises(error, match="the structures"):
            utils.assert_same_structure([1, [2]], other)
    with pytest.raises(ValueError, match="4 leaves, but 1"):
        utils.pack_sequence_as(nest, [0])
    assert (
        utils.convert_to_list(3, 2, "stride")
        == utils.convert_to_list((3, 3), 2, "stride")
        == [3, 3]
    )
    with pytest.raises(ValueError, match="stride must be one int or 2"):
        utils.convert_to_list([1], 2, "stride")
