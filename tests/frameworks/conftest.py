import os
from importlib import import_module

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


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
