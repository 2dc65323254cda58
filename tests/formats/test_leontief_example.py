import runpy
import sys
from pathlib import Path

import numpy as np

import gausskit as gk

EXAMPLE = Path(__file__).parents[2] / "examples/leontief/leontief.py"


def test_the_inverse_is_the_sum_of_all_rounds_of_supply(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path / "inverse.csv")])
    found = runpy.run_path(str(EXAMPLE))
    assert found["output"].tolist() == [9000, 5000, 16000, 9000, 8000, 32000]
    inputs = found["flows"] / found["output"]
    values, rows, columns = gk.load_table(tmp_path / "inverse.csv")
    np.testing.assert_allclose(values, sum(np.linalg.matrix_power(inputs, k) for k in range(80)))
    assert rows == columns == found["table"].columns[:-1]
    assert "Food, drink" in capsys.readouterr().out
