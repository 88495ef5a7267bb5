"""The comparison that most other tests rely on."""

import numpy as np
import pytest
from support.helpers import assert_close, rounding

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("got", "want", "atol"),
    [
        pytest.param([1e3, -1e-3], [1e3, 1e-3], 0, id="a small value with the wrong sign"),
        pytest.param([1e3, 1.001], [1e3, 1], 0, id="a small value with few right digits"),
        pytest.param([1e3, 1e-3], [1e3, 0], [1e-2, 1e-4], id="within another element's atol"),
        pytest.param([1, 1e-3], [1, 0], 1, id="an atol that swamps the values"),
        pytest.param([1, NAN], [1, 2], 0, id="a NaN"),
        pytest.param([1, 2], [1, NAN], 0, id="a missing NaN"),
        pytest.param([1, -INF], [1, INF], 0, id="the other infinity"),
        pytest.param([INF, 2], [INF, 1], 0, id="beside an infinity"),
        pytest.param([[1, 1]], [1, 1], 0, id="another shape"),
        pytest.param(1.001, 1, 0, id="a scalar"),
    ],
)
def test_it_refuses(got, want, atol):
    with pytest.raises(AssertionError):
        assert_close(got, want, atol=atol)


def test_it_names_the_worst_element():
    with pytest.raises(AssertionError, match=r"2 of 4 .* at \[1, 1\]: got 9, expected 4 "):
        assert_close([[NAN, 2], [3.1, 9]], [[NAN, 2], [3, 4]])


def test_it_accepts_rounding():
    assert_close([1000.001, 1.000001, NAN, -INF], [1000, 1, NAN, -INF])
    terms = np.float32([[1000, 1e-3, -1000], [1000, 0, 0]])
    got, want = terms.cumsum(1)[:, -1], terms.sum(1, float)
    assert_close(got, want, atol=rounding(abs(terms).sum(1)))
    with pytest.raises(AssertionError):
        assert_close(got, want)
