import os
from importlib import import_module

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "gpu_cases(**values): on a GPU, where each case compiles, only these parameters"
    )


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        mark = item.get_closest_marker("gpu") and item.get_closest_marker("gpu_cases")
        return not mark or all(item.callspec.params[k] in v for k, v in mark.kwargs.items())

    items[:] = filter(is_wanted, items)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request):
    """Makes a tensor."""
    torch = import_module("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")

    # Idle threads spin, beside other tests.
    torch.set_num_threads(1)

    def put(x, grad=False):
        return torch.tensor(x, device=request.param, requires_grad=grad)

    put.place = request.param
    return put
