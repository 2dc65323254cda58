"""Compiled kernels and tuning files on disk."""

import json
from pathlib import Path

import numpy as np
import pytest

from gausskit.device import selection, source
from gausskit.device.info import DeviceInfo
from gausskit.device.tuning import Tuning

F32 = np.dtype("float32")
CARD = DeviceInfo(
    id="opencl:0:0",
    backend="opencl",
    name="Example card",
    vendor="Example",
    driver="1.0",
    is_gpu=True,
    memory=1 << 30,
    float64=True,
)


def square_seven(device, **defines):
    """Builds as a new process would, with nothing in memory."""
    device._kernels.clear()
    with device.session():
        value = device.to_device(np.array([7], np.int32))
        device.kernel(source.KERNELS / "self_test.cl", "square", group=1, **defines)((1,), value)
        return device.to_host(value)[0]


@pytest.fixture
def cached(device, tmp_path, monkeypatch):
    if "Portable Computing Language" in device.info.driver:
        pytest.skip("PoCL keeps its own cache")
    monkeypatch.setenv("GAUSSKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(device, "_kernels", {})
    assert square_seven(device) == 49
    (entry,) = (tmp_path / "kernels").iterdir()
    return entry


def test_second_build_comes_from_disk(device, cached):
    before = cached.stat().st_ino
    assert square_seven(device) == 49
    assert cached.stat().st_ino == before
    square_seven(device, OTHER=1)
    assert len(list(cached.parent.iterdir())) == 2


@pytest.mark.parametrize("kept", [0, 0.5])
def test_damaged_entry_costs_a_recompile(device, cached, kept):
    whole = cached.read_bytes()
    cached.write_bytes(whole[: int(len(whole) * kept)])
    assert square_seven(device) == 49
    assert cached.stat().st_size > len(whole) * 0.9


def test_unwritable_cache_is_no_error(device, cached, monkeypatch):
    # A file where the folder should be stops root too, which permissions would not.
    monkeypatch.setenv("GAUSSKIT_CACHE_DIR", str(cached))
    assert square_seven(device) == 49


@pytest.fixture
def tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSKIT_TUNING_DIR", str(tmp_path))
    return Tuning(CARD, ("default",))


def test_version_1_tuning_file_is_found_and_read(tuning):
    assert tuning.path.name == "tuning-011de2e07094cd8a.json"
    tuning.path.write_bytes(Path(__file__).with_name("tuning-version1.json").read_bytes())
    sizes = tuning("blocked", F32)
    assert (sizes["block"], sizes["look_ahead"]) == (128, 1)
    assert tuning("blocked", np.dtype("float64"))["block"] == 256


@pytest.mark.parametrize(
    "content", ["", "[1]", '{"version": 99}', '{"version": 1, "sizes": {"a": {"b": {"c": "d"}}}}']
)
def test_damaged_tuning_file_is_ignored_with_a_warning(tuning, content):
    tuning.path.write_text(content)
    with pytest.warns(RuntimeWarning, match="gausskit tune"):
        assert tuning("blocked", F32) == tuning.built_in("blocked", F32)


def test_saved_size_that_is_not_on_offer_is_passed_over(tuning):
    sizes = {"blocked": {"float32": {"block": 7, "retired": 1}}}
    tuning.path.write_text(json.dumps({"version": 1, "sizes": sizes}))
    assert tuning("blocked", F32) == tuning.built_in("blocked", F32)


@pytest.mark.parametrize("name", ["opencl:9:9", "opencl:no such card", "cuda:99"])
def test_missing_device_is_refused_not_swapped(name):
    with pytest.raises(selection.DeviceError, match="there is no"):
        selection.open_device(selection.requested(name))
