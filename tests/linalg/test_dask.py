"""Dask arrays, locally and on a cluster."""

import os
import re
import signal
from functools import partial

import numpy as np
import psutil
import pytest
from linalg.support import assert_close, noise, regular

import gausskit as gk

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize(
    ("a_batch", "a_chunks", "b_shape", "b_chunks"),
    [
        ((10,), (4,), (10, 3, 2), (3, -1, -1)),
        ((10,), (4,), (10, 3, 2), None),
        ((10,), (4,), (3,), None),
        ((), None, (10, 3, 1), (4, -1, -1)),
        ((4, 1), (3, 1), (5, 3, 1), (2, -1, -1)),
        ((), (), (3,), (-1,)),
        ((0,), (1,), (3,), None),
    ],
)
def test_solve_broadcasts(place, a_batch, a_chunks, b_shape, b_chunks):
    a, b = regular((*a_batch, 3, 3)), noise(b_shape, np.float32)
    lazy_a = a if a_chunks is None else da.from_array(a, (*a_chunks, -1, -1))
    lazy_b = b if b_chunks is None else da.from_array(b, b_chunks)
    expected = gk.solve_ex(a, b, device=place)
    result = gk.solve_ex(lazy_a, lazy_b, device=place)
    for field in ("value", "status", "rcond"):
        lazy, whole = getattr(result, field), getattr(expected, field)
        assert (lazy.shape, lazy.dtype) == (whole.shape, whole.dtype)
        np.testing.assert_allclose(lazy.compute(), whole, atol=1e-14)
    assert_close(gk.solve(lazy_a, lazy_b, device=place).compute(), expected.value)


def test_nothing_runs_until_asked_and_then_once():
    a, reads = regular((6, 3, 3), np.complex64), []

    def read(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(a, (2, 3, 3)).map_blocks(read, meta=a[:0])
    sign, size = gk.slogdet(lazy)
    assert not reads
    for ours, expected in zip(dask.compute(sign, size), np.linalg.slogdet(a), strict=True):
        assert_close(ours, expected)
    assert reads == [2, 2, 2]
    assert_close(gk.det(lazy).compute(), np.linalg.det(a))


def test_an_error_names_the_matrix_in_the_whole_array():
    a = regular((4, 10, 3, 3))
    a[3, 7] = 1
    lazy = da.from_array(a, (2, 3, 3, 3))
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[3, 7\] .* column 2"):
        gk.inv(lazy).compute()
    assert np.argwhere(gk.inv_ex(lazy).status.compute()).tolist() == [[3, 7]]


def test_a_split_matrix_is_refused_with_the_call_that_mends_it():
    whole = regular((6, 4, 4))
    a = da.from_array(whole, (3, 2, 4))
    with pytest.raises(ValueError, match="must lie in one chunk") as caught:
        gk.inv(a)
    mended = eval(re.search(r"Pass (a\.rechunk\(.*\))", str(caught.value))[1])
    assert_close(gk.inv(mended).compute(), np.linalg.inv(whole))


def test_what_has_no_lazy_meaning_is_refused():
    a = da.from_array(regular((6, 4, 4)), (3, 4, 4))
    for option in ("out", "progress", "checkpoint"):
        with pytest.raises(TypeError, match=f"{option}= does not apply"):
            gk.inv(a, **{option: print})
    with pytest.raises(TypeError, match="Dask"):
        gk.lu_factor(a)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gk.inv(a[a[:, 0, 0] > 0])
    with pytest.raises(ValueError, match="square"):
        gk.inv(a[:, :3])


@pytest.mark.parametrize("mode", ["allowed", "parallelized"])
def test_under_xarray(mode):
    xr = pytest.importorskip("xarray")
    a = regular((5, 6, 3, 3))
    labelled = xr.DataArray(a, dims=("time", "site", "i", "j")).chunk(time=2)
    core = [["i", "j"]]
    apply = partial(xr.apply_ufunc, input_core_dims=core, dask=mode)
    inverse = apply(gk.inv, labelled, output_core_dims=core, output_dtypes=[float])
    _, size = apply(gk.slogdet, labelled, output_core_dims=[[], []], output_dtypes=[float, float])
    assert inverse.chunks
    assert_close(inverse.values, np.linalg.inv(a))
    assert_close(size.values, np.linalg.slogdet(a).logabsdet)


def test_a_cluster_gives_the_same_batch_and_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    device = gk.devices()[0].id
    a = regular((240, 4, 4))
    a[100] = 0
    expected = gk.inv_ex(a, device=device)
    lazy = da.from_array(a, (20, 4, 4))
    death = tmp_path / "death"

    def die_once(block, block_id):
        if block_id[0] == 7 and not death.exists():
            death.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    def kept():
        from gausskit.device import selection

        return {(id(d), *map(id, d._kernels.values())) for d in selection._opened.values()}

    def listening():
        return {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    def check(result):
        computed = dask.compute(result.value, result.status, result.rcond)
        for ours, whole in zip(
            computed, (expected.value, expected.status, expected.rcond), strict=True
        ):
            np.testing.assert_array_equal(ours, whole)

    # The web server has an address of its own, and otherwise listens on every interface.
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert all(
            hosts == {"127.0.0.1"} for hosts in [listening(), *client.run(listening).values()]
        )
        check(gk.inv_ex(lazy, device=device))
        first = client.run(kept)
        check(gk.inv_ex(lazy + 0, device=device))
        assert client.run(kept) == first
        assert device == "host" or all(first.values())
        check(gk.inv_ex(lazy.map_blocks(die_once, meta=a[:0]), device=device))
    assert death.exists()
