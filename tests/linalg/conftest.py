"""``place`` is the host and each backend by name, as a user would pass it to ``device=``.

It leaves out the portable kernels, which are built anew for every size: use it for what happens
above the engines, and ``any_device`` for the rest.
"""

import warnings

import pytest

import gausskit as gk
from gausskit.linalg import refine
from gausskit.linalg.factorisation import Factors


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        wanted = metafunc.config.getoption("--device")
        names = sorted({d.backend for d in gk.devices() if "Oclgrind" not in d.name})
        metafunc.parametrize("place", [name for name in names if not wanted or name in wanted])


@pytest.fixture(autouse=True)
def _no_stray_warnings():
    """A warning is part of a result here, so one that a test did not ask for fails it."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture
def factored(monkeypatch):
    """The type and the number of matrices of every factorisation that is kept apart."""
    calls, start = [], Factors.__init__

    def spy(self, place, count, dtype):
        if type(self).__module__ != refine.__name__:
            calls.append((dtype.name, count))
        start(self, place, count, dtype)

    monkeypatch.setattr(Factors, "__init__", spy)
    return calls
