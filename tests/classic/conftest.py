import pytest

from gausskit.cli import main


@pytest.fixture(autouse=True)
def no_device_from_the_environment(monkeypatch):
    for name in ("OCL_PLATFORM", "OCL_DEVICE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def classic(capsys):
    """Run `gausskit classic ...`, and return its status, output and messages."""

    def run(*words):
        status = main(["classic", *map(str, words)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def opencl():
    """The best OpenCL device, for what does not differ between devices."""
    from gausskit.device import selection

    if not any(
        info.backend == "opencl" and selection.is_real(info) for info in selection.devices()
    ):
        pytest.skip("needs an OpenCL device")
    return selection.open_device("opencl")
