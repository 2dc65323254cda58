"""pandas' labels in the library."""

import numpy as np
import pytest

import gausskit as gk

pd = pytest.importorskip("pandas")

A = pd.DataFrame(np.diag([2, 4]), index=["x", "y"], columns=["p", "q"])


@pytest.mark.parametrize("a", [A, A.astype("Int64"), A.astype("Float64")])
def test_rows_are_matched_by_their_labels(place, a):
    b = pd.Series({"y": 4, "x": 2})
    for x in (
        gk.solve(a, b, device=place),
        gk.solve_ex(a, b, device=place).value,
        gk.lu_factor(a, device=place).solve(b),
        gk.solve(a, b.to_frame(), device=place)[:, 0],
    ):
        assert type(x) is np.ndarray
        assert x.tolist() == [1, 1]


def test_rows_without_common_labels_are_matched_by_position():
    for b in ([4, 2], pd.Series([4, 2]), pd.Series({"u": 4, "v": 2})):
        assert gk.solve(A, b).tolist() == [2, 0.5]
    assert gk.solve(A.to_numpy(), pd.Series({"y": 4, "x": 2})).tolist() == [2, 0.5]


def test_a_misspelt_label_that_undoes_the_matching_is_a_warning():
    with pytest.warns(UserWarning, match="B's row 'y' is paired with A's 'x'") as caught:
        assert gk.solve(A, pd.Series({"y": 4, "z": 2})).tolist() == [2, 0.5]
    assert caught[0].filename == __file__


def test_a_default_index_may_or_may_not_be_meant_as_labels():
    a, b = A.set_axis([1, 0]), pd.Series([4, 2])
    with pytest.warns(UserWarning, match="default index"):
        assert gk.solve(a, b).tolist() == [1, 1]
    assert gk.solve(a, b.reindex(a.index)).tolist() == [1, 1]
    assert gk.solve(a, b.to_numpy()).tolist() == [2, 0.5]


def test_a_frame_may_meet_a_dask_array():
    da = pytest.importorskip("dask.array")
    assert gk.solve(A, da.from_array(np.array([2, 4]))).compute().tolist() == [1, 1]
    assert gk.solve(da.from_array(A.to_numpy()), pd.Series([2, 4])).compute().tolist() == [1, 1]


def test_a_missing_value_is_named():
    with pytest.raises(ValueError, match="row 'x' has no value in column 'q'"):
        gk.inv(A.astype("Int64").replace(0, pd.NA))
