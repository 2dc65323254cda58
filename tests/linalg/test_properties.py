"""Agreement with NumPy over shapes, strides and types."""

import doctest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from linalg.support import TYPES, assert_close, noise, regular

import gausskit as gk
from gausskit.linalg import api

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
batches = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=1, max_side=3)


@st.composite
def relaid(draw, array):
    """The same values, with axes permuted, reversed and spread out in memory."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in order]
    memory = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


@st.composite
def systems(draw, sizes):
    n, seed = draw(st.sampled_from(sizes)), draw(st.integers(0, 99))
    a_batch, b_batch = draw(batches).input_shapes
    b_shape = draw(st.sampled_from([(*b_batch, n, 1), (*b_batch, n, 3), (n,)]))
    a_type, b_type = (draw(st.sampled_from([*TYPES, np.int16])) for _ in range(2))
    a, b = regular((*a_batch, n, n), a_type, seed), (9 * noise(b_shape, b_type, seed + 1) + 1)
    return draw(relaid(a)), draw(relaid(b))


def sizes_for(place):
    """A GPU builds kernels for each size and type."""
    is_gpu = any(d.is_gpu and d.backend == place for d in gk.devices())
    return [3] if is_gpu else [1, 2, 3, 7, 33]


@seeded
@given(data=st.data())
def test_solve(place, data):
    a, b = data.draw(systems(sizes_for(place)))
    before = a.copy(), b.copy()
    expected = np.linalg.solve(a, b)
    result = gk.solve_ex(a, b, device=place)
    assert_close(result.value, expected)
    assert result.status.shape == expected.shape[: -min(b.ndim, 2)]
    assert not result.status.any()
    overestimate = result.rcond * np.linalg.cond(a.astype(complex), 1)
    assert np.all((overestimate > 0.9) & (overestimate < 10))
    assert_close(gk.lu_factor(a.astype(expected.dtype), device=place).solve(b), expected)
    np.testing.assert_array_equal(a, before[0])
    np.testing.assert_array_equal(b, before[1])


@seeded
@given(data=st.data())
def test_functions_of_one_matrix(place, data):
    a, _ = data.draw(systems(sizes_for(place)))
    lu = gk.lu_factor(a, device=place)
    assert_close(gk.inv(a, device=place), np.linalg.inv(a))
    assert_close(lu.inv(), np.linalg.inv(a))
    for ours in (gk.slogdet(a, device=place), lu.slogdet()):
        expected = np.linalg.slogdet(a)
        assert_close(ours.sign, expected.sign)
        assert_close(ours.logabsdet + 1, expected.logabsdet + 1)
    if a.shape[-1] < 8:
        assert_close(gk.det(a, device=place), np.linalg.det(a))
        assert_close(lu.det(), np.linalg.det(a))


@pytest.mark.parametrize("n", [3, 40, 130])
def test_real_factors_take_a_complex_right_hand_side(place, n):
    a, b = regular((2, n, n)), noise((3, 1, n, 2), complex)
    lu = gk.lu_factor(a, device=place)
    expected = np.linalg.solve(a, b)
    a[:] = 0
    assert_close(lu.solve(b), expected)


def test_the_docstrings_examples():
    outcome = doctest.testmod(api, extraglobs={"Status": gk.Status})
    assert outcome.attempted > 7
    assert not outcome.failed
