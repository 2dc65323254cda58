"""The standards' problems in examples/heat/published, held to the published answers."""

from pathlib import Path

import numpy as np
import pytest

from gausskit.heat import load_problem

pytestmark = pytest.mark.slow_if_portable

PUBLISHED = Path(__file__).parents[2] / "examples" / "heat" / "published"


@pytest.fixture(params=["float64", "float32"])
def solve(request, any_device, tmp_path):
    def run(name):
        text = (PUBLISHED / f"{name}.toml").read_text(encoding="utf-8")
        path = tmp_path / "case.toml"
        path.write_text(
            text.replace("grid = { ", f'grid = {{ dtype = "{request.param}", '), "utf-8"
        )
        rest = load_problem(path).run(device=any_device)
        assert (rest.converged, rest.u.dtype) == (True, request.param)
        assert abs(rest.balance) < 1e-4 * max(rest.flows.values())
        return rest

    return run


def test_nafems_t2(solve):
    assert solve("nafems-t2").probes["radiating end"] == pytest.approx(927.0, abs=0.05)


def test_nafems_t4(solve):
    assert solve("nafems-t4").probes["E"] == pytest.approx(18.25, abs=0.01)


def test_iso_10211_case_1(solve):
    y, x = np.mgrid[7:0:-1, 1:5].reshape(2, -1) / 8
    n = np.arange(1, 120, 2)[:, None] * np.pi
    series = (80 / n * np.sin(n * x) * np.sinh(n * y) / np.sinh(n)).sum(axis=0)
    assert list(solve("iso10211-1").probes.values()) == pytest.approx(series, abs=0.01)


def test_iso_10211_case_2(solve):
    rest = solve("iso10211-2")
    published = [7.1, 0.8, 7.9, 6.3, 0.8, 16.4, 16.3, 16.8, 18.3]
    assert list(rest.probes.values()) == pytest.approx(published, abs=0.05)
    assert rest.flows["y_min"] == pytest.approx(9.5, abs=0.05)
    assert rest.iterations < 60, "the graded multigrid needs no help"


def test_iso_10211_case_3(solve):
    rest = solve("iso10211-3")
    names = "lower room", "upper room", "outside"
    assert [rest.flows[name] for name in names] == pytest.approx([46.09, 13.89, -59.98], rel=0.003)
    coldest = [rest.surfaces[name].min for name in names[:2]]
    assert coldest == pytest.approx([11.32, 11.11], abs=0.05)


def test_iso_10211_case_4(solve):
    rest = solve("iso10211-4")
    assert rest.flows["inside"] == pytest.approx(0.540, rel=0.005)
    assert rest.surfaces["y_min"].max == pytest.approx(0.805, abs=0.005)
