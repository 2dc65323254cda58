"""Matrices typed or printed in brackets."""

import json

import numpy as np
import pytest

import gausskit as gk

A = [[1, -2.5], [3, 0.004]]
Z = [[1 + 2j, 3 - 1j], [-0.5j, 1j]]
TYPED = [
    ("[[1, -2.5], [3, 4e-3]]", A),
    ("A = [1 -2.5; 3 4e-3];", A),
    ("% stiffness\nK = [1, -2.5  % first\n     3, .004];\n", A),
    ("A = [\n1 -2.5\n3 .004\n]", A),
    ("A = [1 ...\n -2.5;\n 3 .004;]", A),
    ("[1, -2.5;\r\n 3, 0.004]", A),
    ("{{1,-2.5},{3,0.004}}", A),
    ("[1, -2.5]\n[3, 0.004]\n", A),
    ("```python\na = np.array([\n    [1, -2.5],  # one\n    [3, 0.004],\n])\n```", A),
    ("tensor([[1.0, -2.5],\n        [3.0, 0.004]], device='cuda:0', dtype=torch.float64)", A),
    ('// ours\n{"names": ["x", "y"], "n": 2, "A": [[1, -2.5], [3, 0.004]]}', A),
    ("{{1 + 2 I, 3 - I}, {-0.5*I, I}}", Z),
    ("[1+2i 3 - 1i; -0.5i 1i]", Z),
    ("[[(1+2j), (3-1j)], [-0.5j, 1j]]", Z),
    ("[1 -2i]", [1, -2j]),
    ("b = [5; 6]", [5, 6]),
    ("[1, 2,\n 3, 4]", [1, 2, 3, 4]),
    ("[[7], [8]]", [[7], [8]]),
]


@pytest.fixture
def load(tmp_path):
    def load(text, name="", **options):
        (tmp_path / "typed.txt").write_bytes(text.encode())
        return gk.load(f"{tmp_path}/typed.txt{name}", **options)

    return load


@pytest.mark.parametrize(("text", "expected"), TYPED, ids=repr)
def test_typed(load, text, expected):
    assert load(text).tolist() == expected


@pytest.mark.parametrize("shape", [(3,), (41,), (2, 2), (3, 30), (2, 3, 3)], ids=str)
@pytest.mark.parametrize("dtype", [int, np.float32, float, complex])
def test_what_numpy_and_json_print(load, shape, dtype):
    real, imag = np.random.default_rng(0).integers(-99, 99, (2, *shape))
    for scale in (1, 1 / 8, 1e-9):
        array = (real + 1j * imag if dtype is complex else real) * (1 if dtype is int else scale)
        array = array.astype(dtype)
        for text in (str(array), repr(array), str(array.tolist())):
            np.testing.assert_allclose(load(text), array, rtol=1e-7, err_msg=text)
        if dtype is not complex:
            np.testing.assert_array_equal(load(json.dumps(array.tolist(), indent=1)), array)


@pytest.mark.parametrize("text", ["A = [1 2; 3 4];\nb = [5; 6];", '{"A": [[1, 2]], "b": [5, 6]}'])
def test_several_arrays_are_picked_by_name(load, text):
    with pytest.raises(gk.FormatError, match=r"several arrays.*b \(2\)"):
        load(text)
    assert load(text, ":b").tolist() == [5, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (str(np.eye(50)), "line 1: '...' shows a matrix that was shortened"),
        (repr(np.eye(50)), "shortened"),
        (str(np.ones((600, 2))), "line 4: '...' shows a matrix that was shortened"),
        (str(np.arange(2000) * 1e-9), "shortened"),
        ("{{1, 2}, <<7>>, {3, 4}}", "shortened"),
        ("[1, 2, 3", "cut short"),
        ("[[1, 2], [3]]", "differ in length"),
        ("[1 2; 3]", "differ in length"),
        ("[[1, 2],\n [3, null]]", "line 2: 'null' is not a plain number"),
        ("[1, 2,\n #N/A,\n 4]", "line 2: '#N/A'"),
        ("[1,, 2]", "'' is not a plain number"),
        ("{{1/2, 1}, {0, 1}}", "'1/2' is not a plain number"),
        ("[1 - 2]", "'1-2' is not a plain number"),
        ("A = [1 2; 3 4]'", "no part of a plain matrix"),
        ("A = [1 2; 3 4] * 1e3;", "no part of a plain matrix"),
        ("A = transpose([1 2; 3 4]);", "no part of a plain matrix"),
        ("np.linalg.inv([[1, 2], [3, 4]])", "no part of a plain matrix"),
        ("[1,5 2,5; 3,5 4,5]", "inside numbers or between them"),
        ('[{"a": 1, "b": 2}, {"a": 3, "b": 4}]', "JSON with no list of numbers"),
        ('{"a": {"0": 1, "1": 3}}', "JSON with no list of numbers"),
        ("[[1; 2] [3; 4]]", "from blocks"),
        ("[[1, 2], 3]", "'3' lies between rows"),
        ("A = [1 2];\nA = [3 4];", "gives A twice"),
        (str(np.arange(100, 136)), "a matrix or a vector that was wrapped"),
        ('{"A": [[1, 2], [3, true]]}', "'A' has 'true' where numbers should be"),
        ('{"A": [[1, 2], [3]]}', "rows of different lengths"),
        ('{"A": [[1, 2], [3, null]], "b": [5, 6]}', "several arrays"),
        ('{"A": [1, 2', "not sound JSON"),
        ('{"A": ' + "[" * 100_000, "not sound JSON"),
        ("[" * 1000 + "1" + "]" * 1000, "limit of 32"),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_refusals(load, text, message):
    with pytest.raises(gk.FormatError, match=message):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        "[1] 1 2\n[3] 3 4\n",
        "[1,] 1 2\n[2,] 3 4\n",
        "[2020] was a year\n1 2\n3 4\n",
        "x = [0, 1]\n\n1,2\n3,4\n",
        "[1 kg],[2 kg]\n1,2\n3,4\n",
        "[0,10);[10,20)\n1;2\n3;4\n",
    ],
    ids=repr,
)
def test_brackets_in_a_title_or_labels_leave_a_table(load, text):
    assert load(text).tolist() == [[1, 2], [3, 4]]
