"""Matrix Market, Rodinia, NumPy, MATLAB, HDF5 and Excel files, and where their readers misread."""

import datetime
import gzip
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import gausskit as gk
from gausskit import host_memory
from gausskit.formats.arrays import rodinia

A = np.array([[1.5, 2], [3, 4]])


@pytest.fixture
def market(tmp_path):
    def load(banner, body):
        path = tmp_path / "matrix.mtx"
        path.write_text(f"%%MatrixMarket matrix {banner}\n" + body.replace("/", "\n"))
        return gk.load(path)

    return load


@pytest.mark.parametrize(
    ("banner", "body", "expected"),
    [
        ("array real general", "2 2/1/2/3/4", [[1, 3], [2, 4]]),
        ("array real general", "1 1/2.5D+01", [[25]]),
        ("array integer general", "% note//1 1/+2.5/% end", [[2.5]]),
        ("coordinate real general", "1 2 2/1 2 1.5/1 2 2", [[0, 3.5]]),
        ("coordinate real general", "1 2 0", [[0, 0]]),
        ("coordinate real symmetric", "2 2 2/1 2 5/2 1 5", [[0, 5], [5, 0]]),
        ("coordinate complex hermitian", "2 2 1/1 2 1 2", [[0, 1 + 2j], [1 - 2j, 0]]),
    ],
)
def test_matrix_market(market, banner, body, expected):
    assert market(banner, body).tolist() == expected


@pytest.mark.parametrize(
    ("banner", "body", "message"),
    [
        ("coordinate real general", "2 2 3/1 1 1/2 2 1", "promises 3 entries.*after 2"),
        ("array real symmetric", "2 2/1/2/2/1", "promises 3 entries, but there are more"),
        ("coordinate real general", "2 2 1/1 1 1 2", "line 3 has 4 fields"),
        ("coordinate real general", "2 2 1/0 1 1", "count from 1"),
        ("coordinate real general", "2 2 1/1.5 1 1", r"\(1.5, 1\)"),
        ("array real general", "1 1/2,5", "line 3: '2,5'"),
        ("array real general", "1 1/2.5x", "line 3: '2.5x'"),
        ("coordinate real symmetric", "2 2 2/1 2 5/2 1 6", r"\(2, 1\) and \(1, 2\)"),
        ("coordinate real skew-symmetric", "2 2 1/2 2 5", r"\(2, 2\)"),
        ("array real symmetric", "2 3", "must be square"),
        ("array quaternion general", "1 1/1", "'quaternion' must be one of"),
        ("array real general", "", "numbers of rows, columns"),
        ("coordinate real general", "3000000 3000000 0", "needs 65.5 TiB"),
    ],
)
def test_matrix_market_refusals(market, banner, body, message):
    with pytest.raises(gk.FormatError, match=message):
        market(banner, body)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("field", ["integer", "real", "complex", "pattern"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_matrix_market_agrees_with_scipy(tmp_path, sparse, field, symmetry):
    rng = np.random.default_rng(2)
    real, imag = rng.integers(-2, 3, (2, 5, 5))
    half = {"real": real / 8, "complex": real + 1j * imag}.get(field, real)
    mirrored = {"general": 0, "symmetric": half.T, "skew-symmetric": -half.T}
    matrix = half + mirrored.get(symmetry, half.conj().T)
    path = tmp_path / "matrix.mtx"
    if sparse:
        scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix), field=field, symmetry=symmetry)
        matrix = scipy.io.mmread(path).toarray()
    else:
        scipy.io.mmwrite(path, matrix, symmetry=symmetry)
    np.testing.assert_array_equal(gk.load(path), matrix)


def test_a_size_over_one_value_to_a_line_is_a_vector_unless_a_name_is_given(tmp_path):
    (tmp_path / "a.txt").write_text("2\n1.5\n2\n3\n4\n")
    assert gk.load(tmp_path / "a.txt").tolist() == [2, 1.5, 2, 3, 4]
    np.testing.assert_array_equal(gk.load(f"{tmp_path}/a.txt:A"), A)


@pytest.mark.parametrize("dtype", [float, int])
def test_harwell_boeing(tmp_path, dtype):
    path, rng = tmp_path / "a.rua", np.random.default_rng(5)
    matrix = (rng.normal(scale=50, size=(30, 20)) * (rng.random((30, 20)) < 0.3)).astype(dtype)
    scipy.io.hb_write(path, scipy.sparse.csc_array(matrix))
    lines = path.read_text().splitlines()
    for edit in (str, str.rstrip, lambda line: line.ljust(80) + "\r"):
        path.write_bytes("".join(edit(line) + "\n" for line in lines).encode())
        np.testing.assert_array_equal(gk.load(path), matrix.astype(float), strict=True)


SPRING = (Path(__file__).with_name("inputs") / "spring.rua").read_text()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((SPRING.replace("RUA", kind), kind) for kind in ("RSA", "CUA", "PUA", "RUE")),
        (SPRING.replace("E", "D"), "RUA"),
        (SPRING.replace("             3\n", "             3             1\n"), "RUA"),
        (SPRING.replace(" 3 2 3\n", " 3 2 9\n"), "RUA"),
        *((SPRING[:-cut], "RUA") for cut in (2, 9, 26, 27)),
    ],
    ids=lambda text: str(len(text)),
)
def test_harwell_boeing_that_scipy_cannot_read_is_refused_by_name(tmp_path, text, kind):
    (tmp_path / "a").write_text(text)
    with pytest.raises(gk.FormatError, match=f"Harwell-Boeing file of type {kind}.*Matrix Market"):
        gk.load(tmp_path / "a")


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"PAR1\x15\x04\x15", "Parquet.*CSV"),
        (b"ARROW1\0\0", "Feather.*CSV"),
        (b"CDF\x01\0\0\0\0", "classic NetCDF.*NetCDF-4"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3", mtime=0), "R's own.*write.csv"),
        (b"%PDF-1.7\n1 0 obj\n", "PDF"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, start, message):
    (tmp_path / "a").write_bytes(start)
    with pytest.raises(gk.FormatError, match=message):
        gk.load(tmp_path / "a")


def test_rodinia(tmp_path):
    path = tmp_path / "system.txt"
    path.write_text("2\n\n1.5\t2\t\n3\t4\t\n\n5\t6\t\n\n7 8")
    assert [gk.load(f"{path}{name}").tolist() for name in ("", ":b", ":x")] == [
        A.tolist(),
        [5, 6],
        [7, 8],
    ]
    path.write_text("1 2 6")
    a, b, x = rodinia.read_system(path)
    assert (a.tolist(), b.tolist(), x) == ([[2]], [6], None)


@pytest.mark.parametrize("extension", ["npz", "mat", "h5"])
def test_several_arrays_are_listed_and_picked(tmp_path, extension):
    path = tmp_path / f"both.{extension}"
    arrays = {"A": A, "b": np.ones((2, 1)), "note": "words"}
    if extension == "npz":
        np.savez(path, **arrays, objects=np.array([{}]))
    elif extension == "mat":
        scipy.io.savemat(path, arrays)
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(arrays)
    for name in ("", ":c", ":note", ":objects"):
        with pytest.raises(gk.FormatError, match=r":A from A \(2 x 2\), b \(2 x 1\)$"):
            gk.load(f"{path}{name}")
    np.testing.assert_array_equal(gk.load(f"{path}:A"), A)


def test_nothing_is_unpickled(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    np.save(tmp_path / "objects.npy", np.array([Creates()]))
    np.savez(tmp_path / "objects.npz", np.array([Creates()]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Creates()))
    for name in ("objects.npy", "objects.npz", "pickle.npy"):
        with pytest.raises(gk.FormatError, match=r"pickle|no array of numbers"):
            gk.load(tmp_path / name)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("member", "remedy"), [("a.csv", "unpack it"), ("xl/workbook.bin", "save it as .xlsx")]
)
def test_other_zip_files_are_named(tmp_path, member, remedy):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member, "1,2\n3,4\n")
    with pytest.raises(gk.FormatError, match=remedy):
        gk.load(tmp_path / "a.zip")


def test_npy(tmp_path):
    path = tmp_path / "a:b.NPY"
    with path.open("wb") as file:
        np.save(file, np.asfortranarray(A, ">f4"))
    assert gk.load(path).dtype == np.float32
    assert isinstance(gk.load(path, mmap=True), np.memmap)
    np.testing.assert_array_equal(gk.load(path, mmap=True), A)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(gk.FormatError, match=r"promises 16 bytes.*15 follow"):
        gk.load(path)


def test_sparse_indices_are_checked(tmp_path):
    sparse = scipy.sparse.csr_array(A)
    scipy.sparse.save_npz(tmp_path / "a.npz", sparse)
    np.testing.assert_array_equal(gk.load(tmp_path / "a.npz"), A)
    sparse.indices[1] = 10**6
    scipy.sparse.save_npz(tmp_path / "a.npz", sparse)
    with pytest.raises(gk.FormatError, match="damaged"):
        gk.load(tmp_path / "a.npz")


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_matrix])
def test_matlab_keeps_imaginary_parts(tmp_path, options, form):
    scipy.io.savemat(tmp_path / "a.mat", {"z": form(A * (1 + 2j))}, **options)
    np.testing.assert_array_equal(gk.load(tmp_path / "a.mat"), A * (1 + 2j))


def test_suitesparse_problem(tmp_path):
    path = tmp_path / "problem.mat"
    problem = {"title": "ours", "id": 7, "A": scipy.sparse.csc_matrix(A), "b": [[5.0], [6.0]]}
    scipy.io.savemat(path, {"Problem": problem})
    for name in ("", ":Problem", ":Problem.A", ":A"):
        np.testing.assert_array_equal(gk.load(f"{path}{name}"), A)
    assert gk.load(f"{path}:Problem.b").tolist() == [[5], [6]]


def test_matlab_v73_is_transposed_back(tmp_path):
    path = tmp_path / "problem.mat"
    sparse = scipy.sparse.csc_array(A)
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        file["Problem/z"] = np.rec.fromarrays([A.T, -A.T], names="real,imag")
        group = file.create_group("Problem/A")
        group.update(
            data=sparse.data, ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8")
        )
        group.attrs["MATLAB_sparse"] = 2
        for node in (group, file["Problem/z"]):
            node.attrs["MATLAB_class"] = np.bytes_("double")
    np.testing.assert_array_equal(gk.load(path), A)
    np.testing.assert_array_equal(gk.load(f"{path}:Problem.z"), A * (1 - 1j))


@pytest.fixture
def workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")

    def write(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


def test_workbook_layout(workbook):
    rows = [["Title"], [], [None, None, 2020, 2021], [None, "r", 1.5, "2,0"], [None, "s", "3", 4]]
    values, *labels = gk.load_table(workbook(notes=[["About this"]], data=rows))
    assert (values.tolist(), labels) == (A.tolist(), [("r", "s"), ("2020", "2021")])
    path = workbook(one=A.tolist(), two=[[7]])
    with pytest.raises(gk.FormatError, match=r"one \(2 x 2\), two \(1 x 1\)"):
        gk.load(path)
    assert gk.load(f"{path}:two").tolist() == [[7]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (None, "cell B2 is empty"),
        (True, "cell B2: 'True'"),
        (datetime.date(2024, 1, 2), "cell B2: '2024-01-02"),
        ("#REF!", "cell B2: '#REF!'"),
        ("=A1+1", "row 2, column 2 has no saved value"),
    ],
)
def test_workbook_cells_that_are_no_numbers(workbook, cell, message):
    with pytest.raises(gk.FormatError, match=message):
        gk.load(workbook(data=[[1.5, 2], [3, cell]]), empty_as_zero=cell is not None)


def test_workbook_that_understates_its_size(workbook, tmp_path):
    with (
        zipfile.ZipFile(workbook(data=A.tolist())) as old,
        zipfile.ZipFile(tmp_path / "b", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'ref="A1:B2"', b'ref="A1:A1"'))
    np.testing.assert_array_equal(gk.load(tmp_path / "b"), A)


def test_sizes_beyond_the_memory_are_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "available_memory", lambda: 1 << 25)
    n = 10**6
    with gzip.open(tmp_path / "a.npy.gz", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (n, n)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("A.npy", gzip.decompress((tmp_path / "a.npy.gz").read_bytes()))
    scipy.io.savemat(
        tmp_path / "a.mat", {"A": scipy.sparse.csc_matrix((n, n))}, do_compression=True
    )
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("A", (n, n), "f8", chunks=(10, 10))
    (tmp_path / "a.txt").write_text(f"{n}\n1 2 3\n")
    for path in tmp_path.iterdir():
        with pytest.raises(gk.FormatError, match=r"1000000 x 1000000 array needs 7\.28 TiB"):
            gk.load(path)


def test_compressed_files_beyond_the_memory_are_refused_from_their_start(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "available_memory", lambda: 1 << 25)
    rows = ("1," * 999 + "1\n").encode() * 1000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(rows) * 4000)
    with pytest.raises(
        gk.FormatError, match=r"about \d{7} x 1000 numbers needs (2[6-9]|30)\.?\d? GiB"
    ):
        gk.load(tmp_path / "a.csv.gz")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(1 << 24))
    with pytest.raises(gk.FormatError, match="workbook needs 48 MiB"):
        gk.load(tmp_path / "a.xlsx")


@pytest.mark.parametrize("extension", ["npy", "npz", "mat", "h5", "xlsx", "npy.gz", "mtx.gz"])
def test_a_file_cut_short_is_refused(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    gk.save(path, A)
    content = path.read_bytes()
    for length in random.Random(3).sample(range(len(content)), 25):
        path.write_bytes(content[:length])
        with pytest.raises(gk.FormatError):
            gk.load(path)


def test_public_matrix_market_files(test_data):
    paths = [*test_data.glob("format/*"), *test_data.glob("collection/*")]
    assert len(paths) > 20
    for path in paths:
        expected = [101, 202, 0, 404] if path.stem == "vector_array" else scipy.io.mmread(path)
        dense = expected.toarray() if scipy.sparse.issparse(expected) else expected
        np.testing.assert_array_equal(gk.load(path), dense, err_msg=path.name)


@pytest.mark.parametrize("version", ["v7", "v73"])
@pytest.mark.parametrize("stem", ["array", "sparse"])
def test_public_matlab_files(test_data, stem, version):
    twin = test_data / f"mat/{stem}_v7.mat"
    for name, _, matlab_class in scipy.io.whosmat(twin):
        spec = f"{test_data}/mat/{stem}_{version}.mat:{name}"
        if matlab_class == "char":
            with pytest.raises(gk.FormatError, match="no array of numbers 'string'"):
                gk.load(spec)
            continue
        expected = scipy.io.loadmat(twin)[name]
        expected = expected.toarray() if stem == "sparse" else expected
        assert gk.load(spec).shape == expected.shape
        np.testing.assert_array_equal(gk.load(spec), expected)


def test_public_suitesparse_problem(test_data):
    matrix = gk.load(test_data / "mat/fs_183_3.mat")
    assert np.linalg.cond(matrix, 1) == pytest.approx(2.69e13, rel=0.01)
