"""`gausskit bandwidth`."""

import json

import pytest

from gausskit.bench import bandwidth
from gausskit.cli import main
from gausskit.device import selection
from gausskit.errors import DeviceError


@pytest.fixture(autouse=True)
def one_sample(monkeypatch):
    monkeypatch.setattr(bandwidth, "_BUDGET", 0)
    monkeypatch.setattr(bandwidth, "_GROUPS", (32, 100))


def test_json_has_every_rate(each_runtime, capsys):
    assert main(["bandwidth", "--size", "1", "--json", "--device", each_runtime.info.id]) == 0
    document = json.loads(capsys.readouterr().out)
    sizes = {(r["operation"], r["memory"], r["group"]): r["bytes"] for r in document["rates"]}
    buffer = 16 * 16376 * 4
    expected = {
        (operation, memory, group): passes * buffer
        for operation, passes in (("fill", 1), ("copy", 2))
        for memory in ("packed", "pitched")
        for group in (32, 100)
    }
    for operation in ("upload", "download", "map", "unmap"):
        expected[operation, "pinned", None] = buffer
        if "load" in operation or each_runtime.info.backend == "opencl":
            expected[operation, "pageable", None] = buffer
    assert sizes == expected
    assert document["device"]["id"] == each_runtime.info.id
    for rate in document["rates"]:
        if "map" not in rate["operation"]:
            assert rate["bytes_per_second"] == rate["bytes"] / rate["seconds"]


@pytest.fixture
def best():
    """One device is enough for what does not depend on it."""
    device = selection.best_device()
    if device is None:
        pytest.skip("needs a device")
    return device


def test_table_and_plot(best, capsys, tmp_path):
    pytest.importorskip("matplotlib")
    plot = tmp_path / "rates.svg"
    assert main(["bandwidth", "--size=1", f"--plot={plot}", "--device", best.info.id]) == 0
    kernels, transfers = (table.splitlines() for table in capsys.readouterr().out.split("\n\n"))
    assert (kernels[0].split()[-2:], len(kernels)) == (["32", "100"], 5)
    assert [line.split()[0] for line in transfers] == ["GB/s", "upload", "download", "map", "unmap"]
    assert "copy, pitched" in plot.read_text()


@pytest.mark.parametrize("operation", ["fill", "copy", "upload", "download"])
def test_an_operation_that_does_nothing_is_caught(device, monkeypatch, operation):
    if operation in ("fill", "copy"):
        monkeypatch.setattr(bandwidth._Pattern, operation, lambda *_: None)
    else:
        real = getattr(device, operation)
        monkeypatch.setattr(device, operation, lambda a, b: real(a, b) if a.size == 1 else None)
    with pytest.raises(DeviceError, match=f"^{operation} left wrong data"):
        bandwidth.probe(device, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [("--size 0", "--size"), ("--size 5000", "at most 4095"), ("--plot a.txt", ".png")],
)
def test_bad_arguments(best, capsys, words, message):
    assert main(["bandwidth", "--device", best.info.id, *words.split()]) == 2
    assert message in capsys.readouterr().err
