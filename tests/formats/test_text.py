"""Text tables as people save them: each reads as the clean one, or is refused with the remedy."""

import gzip
import io
import sys
from functools import partial

import numpy as np
import pytest

import gausskit as gk

A = [[4.5, -1200.25], [1, 0.002]]
EYE = np.eye(3).tolist()
ROWS, COLUMNS = ("r1", "r2"), ("a", "b")


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return gk.load_table(path, **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        "4.5,-1200.25\n1,0.002\n",
        "4.5;-1200.25\r\n1;0.002",
        "4.5\t-1200.25\t\r1\t2e-3\t\r",
        "   4.5   -1200.25 \n\n  \n   1\t.002\n\x1a",
        "4.5, -1200.25,\n,,\n+1, 2E-03,\n,,\n",
        ",,\n,4.5,-1200.25\n,1,0.002\n",
        "4,5;-1200,25\n1;0,002\n",
        "4,5 -1200,25\n1 0,002\n",
        "4,5\t-1.200,25\n1\t2,0E-3\n",
        "4,5;-1\u00a0200,25\n1;0,002\n",
        "4,5;-1 200,25\n1;0,002\n",
        "4,5 -1\u202f200,25\n1 0,002\n",
        "4.5;-1'200.25\n1;0.002\n",
        '"4,5","-1200,25"\n1,"0,002"\n',
        '4.5,"-1,200.25"\n1,0.002\n',
        "4.5 -1,200.25\n1 0.002\n",
        '"4.5","-1200.25"\n"1","0.002"\n',
        "0.45D+01 -0.120025d4\n1. 2.0D-03\n",
        "4.5,\u22121200.25\n1,2e\u22123\n",
        "４．５,-1200.25\n1,0.002\n",
        "   4.500-1200.250\n   1.000    0.002\n",
        " 0.450000E+01-0.120025E+04\n 0.100000E+01 0.200000E-02\n",
        "# made by hand\n% twice\n4.5,-1200.25 # the first row\n# 7,8\n1,0.002\n",
        "Stiffness matrix of 2024\n\n4.5 -1200.25\n1 0.002\n",
        "Stiffness,\nExported:,12\n,\n4.5,-1200.25\n1,0.002\n",
        "Matrix 1\n4.5,-1200.25\n1,0.002\n",
        "Table 1: flows, 2020\n\n4.5,-1200.25\n1,0.002\n",
        "ans =\n\n 4.5 -1200.25\n 1 0.002\n",
        "4.5,-1200.25\u200b\n\ufeff1,0.002\n",
        "sep=;\n4.5;-1200.25\n1;0.002\n",
        "```\n4.5,-1200.25\n1,0.002\n```\n",
        "2\n4.5 -1200.25\n1 0.002\n",
        "4.5,-1200.25\n1,0.002\n".encode("utf-8-sig"),
        "4.5\t-1200.25\r\n1\t0.002\r\n".encode("utf-16"),
        "4.5\t-1200.25\r\n1\t0.002\r\n".encode("utf-16-be"),
        gzip.compress(b"4.5,-1200.25\n1,0.002\n", mtime=0),
        bytes(5000).join(gzip.compress(row, mtime=0) for row in (b"4.5,-1200.25\n", b"1,0.002\n")),
    ],
    ids=repr,
)
def test_spellings_of_one_matrix(load, content):
    values, rows, columns = load(content)
    assert (values.tolist(), rows, columns) == (A, None, None)


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        ("a,b\n4.5,-1200.25\n1,0.002\n", None, COLUMNS),
        ("a,b,Remarks\n4.5,-1200.25,checked\n1,0.002,\n", None, COLUMNS),
        ("r1,4.5,-1200.25\nr2,1,0.002\n", ROWS, None),
        (",a,b\nr1,4.5,-1200.25\nr2,1,0.002\n", ROWS, COLUMNS),
        ("Table 1,,\nYear,2020,\n\nname,a,b\nr1,4.5,-1200.25\nr2,1,0.002\n", ROWS, COLUMNS),
        ("name,a,b\n,kg,kg\nr1,4.5,-1200.25\nr2,1,0.002\n", ROWS, COLUMNS),
        (",group,\nname,a,b\nr1,4.5,-1200.25\nr2,1,0.002\n", ROWS, COLUMNS),
        ("one,g,g\ntwo,a,b\nname,,\nr1,4.5,-1200.25\nr2,1,0.002\n", ROWS, COLUMNS),
        ('"";"a";"b"\n"r1";4,5;-1200,25\n"r2";1;0,002\n', ROWS, COLUMNS),
        ('"a" "b"\n"1" 4.5 -1200.25\n"2" 1 0.002\n', ("1", "2"), COLUMNS),
        ("a b\n1 4.5 -1200.25\n2 1 0.002\n", ("1", "2"), COLUMNS),
        ('"1" 4.5 -1200.25\n"2" 1 0.002\n', ("1", "2"), None),
        ("   [,1] [,2]\n[1,] 4.5 -1200.25\n[2,] 1 0.002\n", ("[1,]", "[2,]"), ("[,1]", "[,2]")),
        (",0,1\n0,4.5,-1200.25\n1,1.0,0.002\n", ("0", "1"), ("0", "1")),
        ("     0   1\n0  4.5 -1200.25\n1  1.0 0.002\n", ("0", "1"), ("0", "1")),
        ("0,1\n4.5,-1200.25\n1.0,0.002\n", None, ("0", "1")),
        ("0,4.5,-1200.25\n1,1.0,0.002\n", ("0", "1"), None),
        ("name,0,1\nr1,4.5,-1200.25\nr2,1.0,0.002\n", ROWS, ("0", "1")),
        ("name,2020,2021\nr1,4.5,-1200.25\nr2,1.0,0.002\n", ROWS, ("2020", "2021")),
        (",7,3\n5,4.5,-1200.25\n9,1.0,0.002\n", ("5", "9"), ("7", "3")),
        (",g,g\n,1,2\n0,4.5,-1200.25\n1,1.0,0.002\n", ("0", "1"), ("1", "2")),
        ("#,a,b\n1,4.5,-1200.25\n2,1,0.002\n", ("1", "2"), COLUMNS),
        ("id,a,b\n7,4.5,-1200.25\n9,1,0.002\n", ("7", "9"), COLUMNS),
        (",11,21\n11,4.5,-1200.25\n21,1,0.002\n", ("11", "21"), ("11", "21")),
        ("code,11,31G\n11,4.5,-1200.25\n31G,1,0.002\n", ("11", "31G"), ("11", "31G")),
        ("code,01,02\n01,4.5,-1200.25\n02,1,0.002\n", ("01", "02"), ("01", "02")),
        ("code,name,a,b\n01,x,4.5,-1200.25\n02,y,1,0.002\n", ("01 x", "02 y"), COLUMNS),
        (",,1,2\n1,x,4.5,-1200.25\n2,y,1,0.002\n", ("1 x", "2 y"), ("1", "2")),
        ("code,name,1,2\n1,x,4.5,-1200.25\n2,y,1,0.002\n", ("1 x", "2 y"), ("1", "2")),
        (",,a,b\n,,1,2\nx,1,4.5,-1200.25\ny,2,1,0.002\n", ("x 1", "y 2"), COLUMNS),
        ("t,a,b\n2020Q4,4.5,-1200.25\n1q21,1.0Q0,2Q-3\n", ("2020Q4", "1q21"), COLUMNS),
        (",a,b\nNA,4.5,-1200.25\nEU,1,0.002\n", ("NA", "EU"), COLUMNS),
        ("Sector 1\t4.5\t-1200.25\nSector 2\t1\t0.002\n", ("Sector 1", "Sector 2"), None),
        ("iso,name,a,b\nDE,x,4.5,-1200.25\nFR,y,1,0.002\n", ("DE x", "FR y"), COLUMNS),
        ('"x, y","two\nlines"\n4.5,-1200.25\n1,0.002\n', None, ("x, y", "two\nlines")),
        ("Größe;€\n4,5;-1200,25\n1;0,002\n".encode("cp1252"), None, ("Größe", "€")),
    ],
    ids=repr,
)
def test_labels(load, content, rows, columns):
    table = load(content)
    assert (table.values.tolist(), table.rows, table.columns) == (A, rows, columns)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1+2i,-3.5j\n(1e1-2e-1j),4\n", [[1 + 2j, -3.5j], [10 - 0.2j, 4]]),
        ("1.0 + 2.0i   3.0 - 4.0i\n", [[1 + 2j, 3 - 4j]]),
        ("1+i,-i\n", [[1 + 1j, -1j]]),
        ('"1 + 2*I","3 - I"\n"-0.5*I",4\n', [[1 + 2j, 3 - 1j], [-0.5j, 4]]),
        ("O2,I.1\n1,2\n", [[1, 2]]),
        ("1,2,3\n" + "0.5,1.5,2.5\n" * 3, [[0.5, 1.5, 2.5]] * 3),
        ("1,5+2,5i;2\n", [[1.5 + 2.5j, 2]]),
        ("0.1234-100 0.5000+101\n", [[0.1234e-100, 0.5e101]]),
        ("100.50200.25\n  1.00  2.00\n", [[100.5, 200.25], [1, 2]]),
        ("  12-345\n12345678\n   1   2\n", [[12, -345], [1234, 5678], [1, 2]]),
        ("1.234;2\n3,5;4\n", [[1234, 2], [3.5, 4]]),
        ("1,234;2\n3.5;4\n", [[1234, 2], [3.5, 4]]),
        ("1.234,2\n3,-4\n", [[1.234, 2], [3, -4]]),
        ("1,5 200,5\n3,5 400,5\n", [[1.5, 200.5], [3.5, 400.5]]),
        ("2 2\n" + " (1.0,2.0E+00) (  3.00, -4.00)\n" * 2, [[1 + 2j, 3 - 4j]] * 2),
        ("1 2\n1.5 2.5\n", [[1, 2], [1.5, 2.5]]),
        ("# type: complex matrix\n (1,2)\n (-3,-0.5)\n", [1 + 2j, -3 - 0.5j]),
        ('"x"\n"1",7\n"2",5\n', [7, 5]),
        ("x,y,b\n1,2,3\n2,5,7\n", [[1, 2, 3], [2, 5, 7]]),
        ("100,200\n300,400\n", [[100, 200], [300, 400]]),
        ("1 2\t3\n4 5\t6\n", [[1, 2, 3], [4, 5, 6]]),
        ("0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("0,1,2\n1,0,1\n2,1,0\n", [[0, 1, 2], [1, 0, 1], [2, 1, 0]]),
        ("My matrix\n1 0 0\n2 1 0\n3 4 1\n", [[1, 0, 0], [2, 1, 0], [3, 4, 1]]),
        ("2 3\n1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("2\n1 2 3\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("0\n1.5\n2.5\n", [0, 1.5, 2.5]),
        ("1 2 | 3\n4 5 | 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("001 002\n002 004\n", [[1, 2], [2, 4]]),
        ("n,,b,c\nx,1,0,0\ny,0,1,0\nz,0,0,1\n", EYE),
        ("x,1,2\nx,3,4\n", [[1, 2], [3, 4]]),
        ("7\n", [[7]]),
    ],
    ids=repr,
)
def test_values(load, content, expected):
    assert load(content).values.tolist() == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("1,234;2\n3;4\n", "line 1.*--decimal", {"decimal": ","}, [[1.234, 2], [3, 4]]),
        ("1;2\n3.500;4\n", "line 2.*--decimal", {"decimal": ","}, [[1, 2], [3500, 4]]),
        ("1\t2\n3.500\t4\n", "line 2.*--decimal", {"decimal": "."}, [[1, 2], [3.5, 4]]),
        ("1,5\n2\n", "line 2.*--decimal", {"decimal": ","}, [1.5, 2]),
        ("1,5\n2,05\n", "line 2.*--delimiter", {"delimiter": "space"}, [1.5, 2.05]),
        ("1.234,2\n3,4\n", "line 1.*--delimiter", {"delimiter": "space"}, [1234.2, 3.4]),
        ("1,5\n-0,5\n", "line 2.*--delimiter", {"delimiter": "space"}, [1.5, -0.5]),
        ("b\n1,5\n2,25\n", "line 2.*--delimiter", {"delimiter": "space"}, [1.5, 2.25]),
        ("b c\n7,5\n2,25\n4,5\n", "line 2.*--delimiter", {"delimiter": "space"}, [7.5, 2.25, 4.5]),
        ("1|2\n3|4\n", "line 2.*--delimiter", {"delimiter": "|"}, [[1, 2], [3, 4]]),
        ("k,a,b,c\n1,1,0,0\n2,0,1,0\n3,0,0,1\n", "--label-columns 1", {"label_columns": 1}, EYE),
        ("k,1,2,3\na,1,0,0\nb,0,1,0\nc,0,0,1\n", "line 1.*--header", {"header": True}, EYE),
        ("a,1,2\nb,3,4\nAll,4,6\n", "--last-line 2", {"last_line": 2}, [[1, 2], [3, 4]]),
        ("1,\n3,4\n", "line 1, column 2.*--empty-as", {"empty_as_zero": True}, [[1, 0], [3, 4]]),
        (",2\n3,4\n", "line 1, column 1.*--empty-as", {"empty_as_zero": True}, [[0, 2], [3, 4]]),
        ("1\t\t2\n3\t4\t\n", "line 1.*--delimiter", {"delimiter": "space"}, [[1, 2], [3, 4]]),
        ("0,1\n1,2\n3,4\n", "line 1.*--header", {"header": True}, [[1, 2], [3, 4]]),
        ("0,1\n1,2\n3,4\n", "--no-header", {"header": False}, [[0, 1], [1, 2], [3, 4]]),
        ("a,2020\n1,2\n3,4\n", "line 1.*--header", {"header": True}, [[1, 2], [3, 4]]),
        ("11,1,2\n31G,3,4\n", "line 2.*--label-columns 1", {"label_columns": 1}, [[1, 2], [3, 4]]),
        ("1,2\n3,4\nSource: us\n", "line 3.*--last-line 2", {"last_line": 2}, [[1, 2], [3, 4]]),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "--last-line 2", {"last_line": 2}, [[1, 2], [3, 4]]),
        ("a,b\n7,1,2\n9,3,4\n", "--label-columns 1", {"label_columns": 1}, [[1, 2], [3, 4]]),
        ("k,a,b,c\n01,1,0,0\n02,0,1,0\n03,0,0,1\n", "columns 1", {"label_columns": 1}, EYE),
        ("Row 1 1 2\nRow 2 3 4\n", "--label-columns 2", {"label_columns": 2}, [[1, 2], [3, 4]]),
        ("n,k,a,b,c\nx,1,1,0,0\ny,2,0,1,0\nz,3,0,0,1\n", "columns 2", {"label_columns": 2}, EYE),
        ("t,a\n2019/20,1\n2020/21,3\n", "--label-columns 1", {"label_columns": 1}, [1, 3]),
        ("1.1,x,1,2\n1.2,y,3,4\n", "--label-columns 2", {"label_columns": 2}, [[1, 2], [3, 4]]),
        ("2O.5\n21.5\n22.5\n", "line 1, column 1: '2O.5'", {"header": True}, [21.5, 22.5]),
        (",,b\n,1.5,2.5\ny,3,4\n", "line 2.*--no-header", {"header": False}, [[1.5, 2.5], [3, 4]]),
        ("Run 7\n1 2\n3 4\n", "line 1.*--first-line 2", {"first_line": 2}, [[1, 2], [3, 4]]),
    ],
    ids=repr,
)
def test_the_option_that_an_error_names_settles_it(load, content, message, options, expected):
    with pytest.raises(gk.FormatError, match=message):
        load(content)
    assert load(content, **options).values.tolist() == expected


@pytest.mark.parametrize(
    "bad", ["", "abc", "about 4.5", "#N/A", "#DIV/0!", "NA", "(5)", "5-", "5%", "1_0", "1e", "1-2"]
)
@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("header", [False, True])
def test_a_bad_cell_is_an_error_wherever_it_is(load, bad, delimiter, header):
    for place in range(9):
        cells = ["4.5", "2", "7", "3", "5.5", "1", "9", "8", "6"]
        cells[place] = bad
        rows = [["a", "b", "c"]] * header + [cells[:3], cells[3:6], cells[6:]]
        with pytest.raises(gk.FormatError, match=rf"line {place // 3 + 1 + header}\b"):
            load("\n".join(map(delimiter.join, rows)))


@pytest.mark.parametrize(
    "cell",
    [
        "$ 1,200.00",
        "($5.00)",
        "CHF 1.50",
        "'1",
        "2*0.5",
        "1+j2",
        "1,23,456",
        "1.5×10^3",
        "-1.#IND",
        "2O.5",
        "l.5",
        "1O0",
        "1/2 + I/3",
        "1.5*^-3 + 2*I",
    ],
)
def test_numbers_in_other_spellings_never_pass_for_labels(load, cell):
    for content in (f"{cell};1\n{cell};2\n", f"{cell};{cell}\n1;2\n"):
        with pytest.raises(gk.FormatError, match=r"line 1, column 1.*not a plain number"):
            load(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n\n", "no numbers"),
        ("a,b\n", "no row of numbers"),
        ("1,2\n3", "line 2 has 1 cell where line 1 has 2"),
        ("1 2\n3 4 5\n6 7 8\n", "line 1 has 2 cells"),
        ("a,b,c\n1,2,\n3,4,\n", r"line 2, column 3 \('c'\) is empty"),
        ("a,b\n1,2 kg\n3,4 kg\n", "line 2, column 2"),
        (",g,g\n,a,b\nx,1,\ny,3,\n", "line 3, column 3.* is empty"),
        ("1,kg,2,3\n4,kg,5,6\n", "line 1, column 2"),
        ("South Korea 1 2\nJapan 3 4\n", "a label that has spaces needs double quotes"),
        ("1,5;2\n3.5;4\n", "line 2, column 1.*decimal mark"),
        ("12.345-123\n1 2\n", "line 1 has 1 cell"),
        ("3 3\n1 2 3\n4 5 6\n", "promises 3 rows"),
        ("3\n1 2 3\n4 5 6\n", "calls for 9 numbers"),
        ("1,2\n\nb,c,d\n1,2,3\n", "line 1 has numbers above the header"),
        ("a,1,2\n% change,3,4\nc,5,6\n", "line 2 may be a comment"),
        (",a,b\n#1,1,2\nc,5,6\n", "line 2 may be a comment"),
        ("1;2\n#ДЕЛ/0!;3\n4;5\n", "line 2, column 1"),
        ("1;2\n#YOK;3\n4;5\n", "line 2, column 1"),
        ("(1,200)\n300\n", "line 1"),
        ("Common scale factor is 1000\n\n1.2 0.1\n0.3 4.5\n", "line 1.*as MATLAB or Octave"),
        ("A =\n\n   1.0e+03 *\n\n1.2 0.1\n0.3 4.5\n", "line 3.*as MATLAB or Octave"),
        ("# name: A\n1 2\n# name: B\n3 4\n", "Octave"),
        ('1\n""\n3\n', "line 2, column 1 is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "neither text"),
        (gzip.compress(b"1,2\n" * 99, mtime=0)[:-9], "gzip file is damaged"),
    ],
    ids=repr,
)
def test_refusals(load, content, message):
    with pytest.raises(gk.FormatError, match=rf"table\.csv: .*{message}"):
        load(content)


@pytest.mark.parametrize("total", ["Total,", ",Total", ","])
@pytest.mark.parametrize("corner", ["code,name", ","])
def test_a_total_below_a_table_of_codes(load, corner, total):
    content = f"{corner},01,02\n01,x,1,2\n02,y,3,4\n{total},4,6\n"
    with pytest.raises(gk.FormatError, match=r"adds up.*--last-line 3"):
        load(content)
    assert load(content, last_line=3).values.tolist() == [[1, 2], [3, 4]]


def test_a_header_that_ends_before_the_values(load):
    with pytest.raises(gk.FormatError, match=r"0 names for 2 columns.*--first-line 2"):
        load("5%\n,1,2\n,3,4\n", header=True)
    assert load("5%\n,1,2\n,3,4\n", first_line=2).values.tolist() == [[1, 2], [3, 4]]


def test_a_title_is_not_the_header_that_was_asked_for(load):
    values, _, columns = load("2 kg\n,1,2\n,3,4\n", header=True)
    assert (values.tolist(), columns) == ([[3, 4]], ("1", "2"))


def test_empty_rows_are_zeros_only_inside_the_table(load):
    table = load("1,,\n,,\n,2,\n,,\n", empty_as_zero=True)
    assert table.values.tolist() == [[1, 0], [0, 0], [0, 2]]


@pytest.mark.parametrize("flip", [False, True])
def test_zeros_left_empty_beyond_the_first_rows(load, flip):
    matrix = np.eye(600)[:: -1 if flip else 1]
    content = "\n".join(",".join("1" if value else "" for value in row) for row in matrix)
    np.testing.assert_array_equal(load(content, empty_as_zero=True).values, matrix)


def test_what_comes_late_in_a_long_file(load):
    start = f"1;{2:1000}\n" * 700
    assert load(start + "1.234;2\n" + start + "1,5;2\n").values[700, 0] == 1234
    assert load(start + "# note\n\n1;2i\n").values[-1, 1] == 2j
    with pytest.raises(gk.FormatError, match="line 701, column 2"):
        load(start + "1;2x\n" + start)
    with pytest.raises(gk.FormatError, match=r"line 701.*--decimal"):
        load(start + "1;2,500\n")
    assert load(start, first_line=33, last_line=640).values.shape == (608, 2)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings(load, encoding):
    for label in ("€", "°C", "m²", "ÅÄÖ", "Côte d’Ivoire", "ДЕЛО", "中国"):
        if label.encode(encoding, "ignore").decode(encoding) == label:
            for end in ("", "\n"):
                values, rows, _ = load(f"a,1\n{label},2{end}".encode(encoding))
                assert (values.tolist(), rows) == ([1, 2], ("a", label))
    late = load((f"a,{1:1000}\n" * 700 + "Größe,2\n").encode(encoding))
    assert (late.values.sum(), late.rows[-1]) == (702, "Größe")


def test_a_character_across_the_end_of_what_is_judged(load):
    for padding in range(8):
        table = load("\n" * padding + "−1,−2\n" * 500)
        assert table.values.sum() == -1500


@pytest.mark.parametrize(("label", "encoding"), [("ü", "cp850"), ("、", "shift-jis")])
def test_numbers_under_labels_of_another_encoding(load, label, encoding):
    assert load(f"a{label},b\n1,2\n".encode(encoding)).values.tolist() == [[1, 2]]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}], ids=str)
def test_what_pandas_writes(load, index, header, named, style):
    pandas = pytest.importorskip("pandas")
    matrix = np.random.default_rng(1).normal(size=(3, 3))
    labels = ["Food, drink", "Sector 2", "c"] if named else None
    frame = pandas.DataFrame(matrix, labels, labels)
    values, rows, columns = load(frame.to_csv(index=index, header=header, **style))
    np.testing.assert_array_equal(values, matrix)
    names = tuple(labels or "012")
    assert (rows, columns) == (names if index else None, names if header else None)


@pytest.mark.parametrize("names", [None, ["region", "sector"]], ids=str)
@pytest.mark.parametrize(
    ("writer", "sectors"), [("to_csv", "ab"), ("to_csv", (1, 2)), ("to_excel", "ab")], ids=str
)
def test_regions_by_sectors_as_pandas_writes_them(tmp_path, writer, sectors, names):
    pandas = pytest.importorskip("pandas")
    matrix = np.arange(16).reshape(4, 4) / 4
    index = pandas.MultiIndex.from_product([["DE", "FR"], list(sectors)], names=names)
    path = tmp_path / ("table.xlsx" if writer == "to_excel" else "table.csv")
    getattr(pandas.DataFrame(matrix, index, index), writer)(path)
    values, rows, columns = gk.load_table(path)
    np.testing.assert_array_equal(values, matrix)
    assert rows == columns == tuple(f"{region} {sector}" for region, sector in index)


def test_a_block_of_a_wider_table(load, tmp_path):
    content = (
        "Buyer,Farms,Mills,Note,Output\nFarms,10,30,n/a,100\nMills,20,50,,200\nWages,70,120,x,0"
    )
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame(line.split(",") for line in content.split("\n")).to_excel(
        tmp_path / "table.xlsx", header=False, index=False
    )
    readers = [
        *(partial(load, content.replace(",", mark)) for mark in ",;\t"),
        partial(gk.load_table, tmp_path / "table.xlsx"),
    ]
    for read in readers:
        values, rows, columns = read(last_line=3, last_column=3)
        assert (values.tolist(), rows, columns) == ([[10, 30], [20, 50]], *[("Farms", "Mills")] * 2)
        values, rows, columns = read(last_line=3, first_column=5)
        assert (values.tolist(), rows, columns) == ([100, 200], None, ("Output",))
        with pytest.raises(gk.FormatError, match=r"(line 2, column 4|cell D2).*'n/a'"):
            read(first_column=3)


def test_columns_that_cannot_be_counted(load, tmp_path):
    with pytest.raises(gk.FormatError, match=r"line 1 has one cell fewer.*--first-line 2"):
        load("a b c\nx 1 2 3\ny 4 5 6\n", last_column=3)
    gk.save(tmp_path / "a.npy", A)
    with pytest.raises(gk.FormatError, match="only from a table"):
        gk.load(tmp_path / "a.npy", last_column=1)


def test_standard_input(monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(gzip.compress(b"1;2,5\n")))
    monkeypatch.setattr(sys, "stdin", piped)
    assert gk.load("-").tolist() == [[1, 2.5]]


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"delimiter": "ab"},
        {"first_line": 0},
        {"first_line": 2, "last_line": 1},
        {"label_columns": -1},
        {"last_column": 0},
        {"first_column": 2, "last_column": 1},
    ],
)
def test_bad_options(load, options):
    with pytest.raises(ValueError, match=r"must be|cannot be|no line|no column"):
        load("1\n", **options)


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("text", ["q\n1.5\n2\n3\n", "a b\n1.5 2\n3 4\n5 6\n"])
def test_a_blank_line_after_every_row_changes_nothing(load, text, header):
    clean, spaced = (load(text.replace("\n", end), header=header) for end in ("\n", "\r\r\n"))
    assert spaced.columns == clean.columns == tuple(text.partition("\n")[0].split())
    assert spaced.values.tolist() == clean.values.tolist()


@pytest.mark.parametrize("text", ["Matrix A\n\n1 4 3\n\n2 5 6\n", "Load, kN\n\n1,4,3\n\n2,5,6\n"])
def test_a_title_above_such_rows_stays_a_title(load, text):
    table = load(text)
    assert (table.values.tolist(), table.columns) == ([[1, 4, 3], [2, 5, 6]], None)
