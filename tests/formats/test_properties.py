"""Seeded random tests: writers round-trip, parsing is exact, and damage is our own error."""

import gzip
import random
import warnings
from decimal import Decimal

import numpy as np
import pytest

import gausskit as gk

LABELLED = ["csv", "tsv", "txt", "csv.gz", "xlsx"]
EXTENSIONS = [*LABELLED, "mtx", "mtx.gz", "npy", "npy.gz", "npz", "mat", "h5", "CSV"]
SPECIAL = [0.0, -0.0, 1.0, 2.0, 1.234, 2020.0, np.nan, np.inf, -np.inf, 5e-324, 1e22, 1e23]
LABEL_PIECES = [*"=+-@'\"#%!,;.10 é€\t\n", "a", "Total", "NA", "nan", "1.5", "2020", "SUM(A1)", "i"]


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "numbers").write_text(text)
        return gk.load(tmp_path / "numbers", header=False, label_columns=0, **options)

    return load


def random_matrix(rng, dtype):
    """Any bit pattern, or small whole numbers, which are the easiest to mistake for labels."""
    shape = rng.integers(1, 6, 2)
    real = np.finfo(dtype).dtype
    parts = np.frombuffer(rng.bytes(shape.prod() * np.dtype(dtype).itemsize), real).copy()
    parts[np.isnan(parts)] = np.nan
    style = rng.integers(4)
    if style < 3:
        parts[:] = [np.arange(parts.size), rng.choice(SPECIAL, parts.size), rng.random(parts.size)][
            style
        ]
    return parts.view(dtype).reshape(shape)


def assert_same_bits(loaded, matrix):
    assert loaded.shape == matrix.shape or (*loaded.shape, 1) == matrix.shape
    assert loaded.tobytes() == matrix.astype(loaded.dtype, casting="safe").tobytes()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_writer_round_trips(tmp_path, extension):
    rng = np.random.default_rng(7)
    path = tmp_path / f"matrix.{extension}"
    for dtype in ["float32", "float64", "complex64", "complex128"] * 8:
        matrix = random_matrix(rng, dtype)
        gk.save(path, matrix)
        assert_same_bits(gk.load(path), matrix)


@pytest.mark.parametrize("extension", LABELLED)
def test_labels_round_trip(tmp_path, extension):
    rng = np.random.default_rng(8)
    path = tmp_path / f"matrix.{extension}"

    def labels(count):
        words = ("".join(rng.choice(LABEL_PIECES, rng.integers(4))) for _ in range(count))
        return tuple(word.strip() for word in words) if rng.random() < 0.7 else None

    for _ in range(25 if extension == "xlsx" else 80):
        matrix = random_matrix(rng, "float64")
        rows, columns = map(labels, matrix.shape)
        gk.save(path, matrix, rows=rows, columns=columns)
        table = gk.load_table(path)
        assert_same_bits(table.values, matrix)
        for found, given, count in zip(table[1:], (rows, columns), matrix.shape, strict=True):
            numbered = tuple(str(number + 1) for number in range(count))
            assert found == given or (given is None and found == numbered)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d",
        "%.3f",
        "%+.9f",
        "%g",
        "%.15g",
        "%e",
        "%.14E",
        "%14.4e",
        "%.17g",
        "%.18e",
        "%+.20e",
        "%.22f",
    ],
)
def test_parsing_rounds_as_python_does(load, spelling):
    rng = np.random.default_rng(9)
    for spread in (0, 3, 8, 30, 300):
        values = rng.normal(size=(40, 25)) * 10.0 ** rng.integers(-spread, spread + 1, (40, 25))
        values[0, 1] = -0.0
        cells = [[spelling % value for value in row] for row in values]
        expected = np.array([[float(cell) for cell in row] for row in cells])
        for delimiter, decimal in (",.", " .", ";,", "\t,"):
            text = "".join(delimiter.join(row).replace(".", decimal) + "\n" for row in cells)
            assert load(text, delimiter=delimiter, decimal=decimal).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "line",
    [
        "12,-3.5,4e2",
        "12,-3,400",
        "1.50,-22.25,300.00",
        "1.50e+01,-2.25e-02,3.00e+00",
        "0.12345678901234567,-1.2345678901234567e-5,9.8765432109876543",
    ],
)
def test_parsing_accepts_nothing_that_python_refuses(load, line):
    rng = random.Random(10)
    accepted = 0
    for _ in range(500):
        damaged = mutate(rng, line.encode(), [bytes([c]) for c in b"09+-.e,x"]).decode()
        try:
            values = load(f"{line}\n{line}\n{damaged}\n", delimiter=",")
        except gk.FormatError:
            continue
        cells = [cell for cell in damaged.split(",") if cell]
        assert values[2:].ravel().tolist() == [float(cell) for cell in cells], damaged
        accepted += 1
    assert accepted > 50


def test_parsing_near_halfway_between_two_floats(load):
    rng = np.random.default_rng(11)
    cells = ["9007199254740993", "9007199254740995", "1e23", "1e-400", "1e400", "1e0000000001"]
    for value in rng.random(2000) * 10.0 ** rng.integers(-280, 280, 2000):
        halfway = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
        cells += [f"{halfway:.{digits}e}" for digits in (16, 17, 18)]
    cells += [f"{2**52 + odd}.5" for odd in range(100)]
    values = load("\n".join(cells))
    assert values.ravel().tolist() == [float(cell) for cell in cells]


def mutate(rng, content, pieces):
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(content))
        cut = rng.choice([0, 0, 1, 1, 1, 2, 5, 20])
        content = content[:at] + rng.choice([b"", *pieces]) + content[at + cut :]
    return content


PIECES = [
    *(bytes([code]) for code in b'\n\n\r\t ,,;;""\'.#%+-eDij019()[]{}\0\xff'),
    *(
        piece.encode()
        for piece in ["\u00a0", "\u2212", "\ufeff", "²", "ınf", "nan", "1e999", "9" * 30]
    ),
]
SEEDS = [
    b",a,b\nr1,1.5,2\nr2,3,4e1\nTotal,4.5,42\n",
    b'Title\n\n"a" "b"\n"1" 1+2i 3.0\n"2" 4 5\n',
    b"sep=;\n0;1;2\n1.234,5;2;3\n4;5;6\n",
    b",0,1\n0,1,2\n1,3,4\n",
    b"2 2\n (1.0,2.0) (3.0,-4.0)\n (5,6) (7,8)\n",
    b"1.00e+00-2.00e+00\n  12-345\n",
    b"\tg\tg\n\ta\tb\nn\t\t\n1\t2\t3\n",
    b"code,name,01,02\n01,x,1,2\n02,y,3,4\n",
    b"r,,g,,h\ns,,1,2,1\nr,s,,,\ng,1,1,2,3\n,2,4,5,6\nh,1,7,8,9\n",
    b"2\n\n1 2\n3 4\n\n5 6\n\n7 8\n",
    b"%%MatrixMarket matrix coordinate complex hermitian\n%\n2 2 2\n1 1 1 0\n2 1 2.5D0 1\n",
    b"%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
    b"%%MatrixMarket vector coordinate pattern general\n3 2\n1\n3\n",
    b"A = [1 2.5 ...\n 3; 4, 5 6i]; % note\nb = {{1, 2 I}, {3, 4}}",
    b"array([[1. +2.j, 3.5-1.j],\n [0.+0.j, 1.+0.j]], dtype=complex64)",
    b'{"A": [[1, 2], [3, 4.5]], "note": [{"b": null}]}',
    b"Title\n%14d%14d%14d%14d\nRUA%25d%14d%14d\n(3I2) (2I2) (2E10.2)\n 1 2 3\n 1 2\n%10.2E%10.2E\n"
    % (3, 1, 1, 1, 2, 2, 2, 4, 5),
]
OPTIONS = [
    *[{}] * 6,
    *({"header": choice} for choice in (False, True)),
    *({"label_columns": count} for count in (0, 1, 5)),
    *({"delimiter": name} for name in ("space", ",", "|")),
    {"decimal": ","},
    {"empty_as_zero": True},
    {"empty_as_zero": True, "header": True},
    {"first_line": 2, "last_line": 3},
    {"first_column": 2},
    {"last_column": 2},
]


@pytest.mark.parametrize("rounds", [150, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_damaged_text_ends_only_in_our_error(tmp_path, seed, rounds):
    rng = random.Random(seed)
    path = tmp_path / "damaged"
    for _ in range(rounds):
        content = mutate(rng, SEEDS[seed], PIECES)
        path.write_bytes(
            mutate(rng, gzip.compress(content, mtime=0), PIECES) if rng.random() < 0.03 else content
        )
        options = rng.choice(OPTIONS)
        try:
            with warnings.catch_warnings(action="error"):
                values, rows, columns = gk.load_table(path, **options)
        except gk.FormatError:
            continue
        except Exception as error:
            pytest.fail(f"{content!r} with {options}: {error!r}")
        assert rows is None or len(rows) == len(values), content
        assert columns is None or len(columns) == (*values.shape, 1)[1], content
