"""Every public function, given complex numbers or half precision: it is right, or it refuses."""

import contextlib
import functools
import inspect

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import expm
from scipy.linalg.lapack import zgeqrf, zungqr
from support.api_table import flattened, real_parts

import imperative as paddle
import imperative.nn.functional as F

FUNCTIONS = {
    f"{prefix}{name}": function
    for prefix, module in {"": paddle, "F.": F, "linalg.": paddle.linalg}.items()
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name)) and not name.endswith("_")
    if inspect.unwrap(function).__module__.startswith(("imperative.ops", "imperative.nn.func"))
    if not prefix or function is not getattr(paddle, name, None)
}
INDEX, MASK = np.array([2, 0, 2]), np.eye(3, dtype=bool)
# Ways to call a function. A tuple is the shape of an input in the dtype under test.
CALLS = [
    *[[shape] * count for shape in [(3, 3), (3,), (2, 3, 3), (1, 3, 4, 4)] for count in (1, 2, 3)],
    *[[(3, 3), other] for other in [1, 2, [1, 0], [3, 3], INDEX, MASK, (3,)]],
    *[[(3, 3), INDEX, last] for last in [(3, 3), (3,)]],
    [(3, 3), 0, 1],
    [(3, 3), MASK, (3, 3)],
    [(1, 3, 4, 4), 2],
    [(1, 3, 4, 4), [1, 1, 1, 1]],
    [MASK, (3, 3), (3, 3)],
    [[(3, 3), (3, 3)]],
]
MOST_CALLS = 3
NO_INPUTS = {"name", "output", "rowvar"}  # parameters that the calls must not reach
DRAWS = {"log_normal", "normal", "rand_like", "randn_like"}  # whose complex values are their own
# These need special matrices, or have several right answers. They are in `test_linalg_edges.py`, or
# in `test_factors_of_complex_matrices` below.
FACTORIZATIONS = {
    *["cholesky", "eig", "eigh", "eigvalsh", "lu", "svd"],
    *["lstsq", "ormqr", "pca_lowrank", "svd_lowrank"],
}
ALWAYS_FLOAT32 = {"histogram_bin_edges", "histogramdd"}


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def distance(z, w):
    return np.linalg.norm(z - w + 1e-6, axis=-1)


def triplet_loss(anchor, near, far):
    return np.maximum(distance(anchor, near) - distance(anchor, far) + 1, 0).mean()


# By the function's own name, for those that are not linear and that NumPy has in no such form.
REFERENCES = {
    "addmm": lambda c, a, b: c + a @ b,
    "baddbmm": lambda c, a, b: c + a @ b,
    "bilinear": lambda a, b, weight: np.einsum("...i,oij,...j->...o", a, weight, b),
    "bmm": np.matmul,
    "cholesky_inverse": lambda z: np.linalg.inv(np.tril(z) @ np.tril(z).conj().mT),
    "cholesky_solve": lambda b, z: np.linalg.solve(np.tril(z) @ np.tril(z).conj().mT, b),
    "cross": lambda a, b: np.cross(a, b, axis=a.shape.index(3)),
    "cumulative_trapezoid": cumulative_trapezoid,
    "dot": lambda a, b: (a * b).sum(-1),
    "equal_all": np.array_equal,
    "glu": lambda z, axis=-1: np.split(z, 2, axis)[0] * sigmoid(np.split(z, 2, axis)[1]),
    "householder_product": lambda z, tau: zungqr(z, tau)[0],
    "inverse": np.linalg.inv,
    "linear": lambda z, weight, bias=0: z @ weight + bias,
    "masked_fill": lambda z, mask, value: np.where(mask, value, z),
    "matrix_exp": expm,
    "mm": np.matmul,
    "mv": np.matmul,
    "nonzero": np.argwhere,
    "normalize": lambda z, p=2: z / np.linalg.norm(z, p, 1, keepdims=True),
    "pairwise_distance": distance,
    "rsqrt": lambda z: z**-0.5,
    "scale": lambda z, scale=1, bias=0: z * scale + bias,
    "sgn": np.sign,
    "sigmoid": sigmoid,
    "silu": lambda z: z * sigmoid(z),
    "slogdet": lambda z: np.stack(np.linalg.slogdet(z)),
    "stanh": lambda z, a=0.67, b=1.7159: b * np.tanh(a * z),
    "swiglu": lambda z, w: z * sigmoid(z) * w,
    "swish": lambda z: z * sigmoid(z),
    "tanhshrink": lambda z: z - np.tanh(z),
    "triangular_solve": lambda z, b: np.linalg.solve(np.triu(z), b),
    "triplet_margin_loss": triplet_loss,
    "triplet_margin_with_distance_loss": triplet_loss,
    "unique_consecutive": np.ravel,  # no two are equal
}


def arrays_for(call, is_complex):
    random = np.random.default_rng(0)

    def draw(spec):
        if isinstance(spec, list):
            return [draw(each) for each in spec]
        if not isinstance(spec, tuple):
            return spec
        real, imag = random.integers(8, 60, (2, *spec)) / 64  # which every dtype holds
        return real + 1j * (imag - 0.5) if is_complex else real

    return draw(call)


def each_array(change, arguments):
    """Of those that `arrays_for` drew."""
    if isinstance(arguments, list):
        return [each_array(change, each) for each in arguments]
    is_drawn = isinstance(arguments, np.ndarray) and arguments.dtype.kind in "fc"
    return change(arguments) if is_drawn else arguments


def call_with(function, arguments, tensor):
    paddle.seed(0)
    given = each_array(tensor, arguments)
    return flattened(
        function(*[paddle.to_tensor(x) if type(x) is np.ndarray else x for x in given])
    )


def results(function, arguments, dtype):
    outputs = call_with(function, arguments, lambda x: paddle.to_tensor(x, dtype))
    return [out.numpy() for out in outputs if isinstance(out, paddle.Tensor)]


@functools.cache
def working_calls(function):
    """The first few that it takes in float32."""
    names = list(inspect.signature(function).parameters)
    found = []
    for call in [call for call in CALLS if NO_INPUTS.isdisjoint(names[: len(call)])]:
        with contextlib.suppress(Exception):
            results(function, arrays_for(call, is_complex=False), "float32")
            found.append(call)
        if len(found) == MOST_CALLS:
            break
    return found


def agree(got, want):
    return len(got) == len(want) and all(
        a.shape == np.shape(b) and np.allclose(a, b, 1e-9, 1e-12, equal_nan=True)
        for a, b in zip(got, want, strict=True)
    )


def is_linear(function, arguments, got):
    """Whether it does to each part what it does to real numbers, as a move or a sum does."""
    real, imag, zero = (
        results(function, each_array(part, arguments), "float64")
        for part in (np.real, np.imag, lambda x: x.real * 0)
    )
    if not [x.shape for x in real] == [x.shape for x in imag] == [x.shape for x in zero]:
        return False
    with np.errstate(all="ignore"):
        parts = zip(real, imag, zero, strict=True)
        return agree(got, [a + 1j * (b * 1.0 - c) for a, b, c in parts])


def is_right(function, arguments, got):
    name = function.__name__
    if (
        reference := REFERENCES.get(name)
        or getattr(np, name, None)
        or getattr(np.linalg, name, None)
    ):
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            if agree(got, flattened(reference(*arguments))):
                return True
    return is_linear(function, arguments, got)


def has_the_right_gradient(function, arguments):
    """Along one random direction, for a randomly weighted sum of the outputs' parts."""

    def loss(step):
        random, leaves = np.random.default_rng(1), []

        def drawn(shape):
            return random.standard_normal(shape) + 1j * random.standard_normal(shape)

        def leaf(z):
            direction = drawn(z.shape)
            leaves.append((paddle.to_tensor(z + step * direction, stop_gradient=False), direction))
            return leaves[-1][0]

        outputs = real_parts(call_with(function, arguments, leaf))
        return sum((out * np.asarray(drawn(out.shape).real)).sum() for out in outputs), leaves

    total, leaves = loss(0)
    if not isinstance(total, paddle.Tensor) or total.stop_gradient:
        return True
    total.backward()
    claimed = sum(np.vdot(z.grad.numpy(), along).real for z, along in leaves if z.grad is not None)
    return claimed == pytest.approx(float(loss(1e-6)[0] - loss(-1e-6)[0]) / 2e-6, 1e-5, 1e-6)


def every_function(but):
    kept = {name: each for name, each in FUNCTIONS.items() if each.__name__ not in but}
    return pytest.mark.parametrize("function", kept.values(), ids=kept)


@pytest.mark.exhaustive  # its calls in real numbers compile many kernels
@every_function(but=FACTORIZATIONS)
def test_complex_numbers_give_numpys_values_or_a_type_error(function):
    for call in working_calls(function):
        arguments = arrays_for(call, is_complex=True)
        try:
            got = results(function, arguments, "complex128")
        except TypeError:
            continue
        is_known = function.__name__ in DRAWS or is_right(function, arguments, got)
        assert is_known, f"for {call}: refuse it, or add a reference"
        assert has_the_right_gradient(function, arguments), call


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.08)])
@every_function(
    but={"to_dlpack", "lstsq", "pca_lowrank"}
)  # no bfloat16; ranks that rounding decides
def test_half_precision_gives_nearly_what_float32_does(function, dtype, tolerance):
    for call in working_calls(function):
        arguments = arrays_for(call, is_complex=False)
        wanted = results(function, arguments, "float32")
        for got, want in zip(results(function, arguments, dtype), wanted, strict=True):
            follows = want.dtype == np.float32 and function.__name__ not in ALWAYS_FLOAT32
            assert got.dtype.name == (dtype if follows else want.dtype.name), call
            allowed = tolerance * np.abs(want[np.isfinite(want)] * 1.0).max(initial=1)
            np.testing.assert_allclose(got.astype(want.dtype) * 1.0, want * 1.0, 0, allowed)


@pytest.mark.exhaustive
def test_factors_of_complex_matrices():
    a, b = arrays_for([(4, 3), (4, 2)], is_complex=True)
    z, w, linalg = paddle.to_tensor(a), paddle.to_tensor(b), paddle.linalg
    assert agree([linalg.lstsq(z, w)[0].numpy()], [np.linalg.lstsq(a, b)[0]])
    packed, tau, *_ = zgeqrf(a)
    q = linalg.ormqr(paddle.to_tensor(packed), paddle.to_tensor(tau), paddle.to_tensor(b[:3]))
    assert agree([q.numpy()], [np.linalg.qr(a)[0] @ b[:3]])
    for (u, s, v), want in (linalg.svd_lowrank(z), a), (linalg.pca_lowrank(z), a - a.mean(0)):
        assert agree([(u * s @ v.conj().T).numpy()], [want])


def test_the_sweep_reaches_most_functions():
    common = ["add", "concat", "gather", "matmul", "where", "conv2d", "F.pad", "F.normalize"]
    assert all(working_calls(FUNCTIONS[name]) for name in common)
