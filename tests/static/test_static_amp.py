"""`static.amp.decorate`: precision and loss scaling for a program that is built already."""

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import nn, static

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*so amp keeps float32"),
    pytest.mark.usefixtures("fresh_programs"),
]


BF16 = {"decorate": static.amp.bf16.decorate_bf16}


def built(*args, decorate=static.amp.decorate, **options):
    """Two linear layers, the second of them in a guard."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        hidden = nn.Linear(4, 4)(static.data("x", [3, 4]))
        with static.amp.fp16_guard():
            loss = (last := nn.Linear(4, 1))(hidden).mean()
        optimizer = decorate(paddle.optimizer.SGD(0.5), *args, **options)
        optimizer.minimize(loss)
    return main, startup, optimizer, hidden, last.weight


def precisions(program):
    return [op.attributes.get("precision") for op in program.ops if op.type == "matmul"]


@pytest.mark.parametrize(
    ("args", "options", "first", "second"),
    [
        ((), {}, "float16", "float16"),
        ((None, 128.0), {"use_bf16": True}, "bfloat16", "bfloat16"),
        ((None, "O2", "bfloat16"), {}, "bfloat16", "bfloat16"),
        ((), BF16, "bfloat16", "bfloat16"),
        ((), BF16 | {"use_pure_bf16": True}, None, "bfloat16"),
        ((static.amp.bf16.AutoMixedPrecisionListsBF16(None, None, ["x"]),), BF16, None, "bfloat16"),
        ((), {"level": "O0"}, None, None),
        ((), {"use_pure_fp16": True}, None, "float16"),
        ((), {"level": "O2", "use_amp_guard": True}, None, "float16"),
        ((static.amp.CustomOpLists(custom_black_list=["matmul_v2"]),), {}, None, None),
        ((static.amp.CustomOpLists(custom_black_varnames=["x"]),), {}, None, "float16"),
    ],
)
def test_which_products_may_round(args, options, first, second):
    assert precisions(built(*args, **options)[0]) == [first, second, second, second, first]


def twice(optimizer, **options):
    return static.amp.decorate(static.amp.decorate(optimizer), **options)


@pytest.mark.parametrize("decorate", [static.amp.decorate, twice])
def test_a_step_is_unscaled_or_else_skipped(decorate):
    options = {"decorate": decorate, "level": "O1", "init_loss_scaling": 64}
    main, startup, optimizer, hidden, weight = built(**options)
    (executor := static.Executor()).run(startup)
    before, fetches = weight.numpy(), [hidden, weight, optimizer.get_loss_scaling()]
    values, after, scale = executor.run(main, {"x": normal(3, 4)}, fetches)
    assert_close(after, before - 0.5 * values.astype(np.float64).mean(0)[:, None])
    _, last, shrunk = executor.run(main, {"x": np.full((3, 4), np.inf, np.float32)}, fetches)
    assert (last.tolist(), scale.item(), shrunk.item()) == (after.tolist(), 64, 32)


def test_a_program_for_testing_rounds_only_if_asked():
    with static.program_guard(program := static.Program(), static.Program()):
        nn.Linear(4, 4)(static.data("x", [3, 4]))
        optimizer = static.amp.decorate(paddle.optimizer.SGD(0.5))
    for is_asked, expected in (False, None), (True, "float16"):
        optimizer.amp_init(paddle.CPUPlace(), None, program, is_asked)
        assert precisions(program) == [expected]


def test_rewriting_a_program_for_bfloat16():
    with static.program_guard(program := static.Program(), static.Program()):
        nn.Linear(4, 4)(static.data("x", [3, 4]))
    static.amp.bf16.rewrite_program_bf16(program)
    assert precisions(program) == ["bfloat16"]


def test_bad_arguments():
    with pytest.raises(TypeError, match="amp_lists must be an AutoMixedPrecisionLists"):
        built(["matmul"])
    with pytest.raises(ValueError, match="incr_ratio must be more than 1"):
        built(incr_ratio=0.5)
    with pytest.raises(ValueError, match="in both"):
        static.amp.CustomOpLists(["exp"], ["exp"])
