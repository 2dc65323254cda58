"""NVIDIA's other cards, and machines with several, through stand-ins."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from device.notebook import nvidia

import gausskit as gk

PREFACE = """
import other_cards, pytest, gausskit as gk
from gausskit.device import selection, source
"""


@pytest.fixture
def tell(tmp_path):
    def run(story):
        environment = os.environ | {"GAUSSKIT_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", PREFACE + story]
        subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)

    return run


def test_card_0_is_left_alone_unless_the_caller_is_using_it(tell):
    tell("""
machine = other_cards.install(86, 86)
with selection.open_device("cuda:1").session():
    pass
assert machine.contexts == {1}
machine.cupy.cuda.runtime.setDevice(0)
with selection.open_device("cuda:1").session():
    assert machine.current == 1
assert machine.current == 0
machine.cupy.cuda.runtime.streamIsCapturing.return_value = True
with pytest.raises(TypeError, match="CUDA graph"), selection.open_device("cuda:1").session(7):
    pass
assert machine.current == 0
""")


@pytest.mark.parametrize(
    ("machine", "reason"), [("90, rocm=True", "built for ROCm"), ("61, 70", "cuda12 extra")]
)
def test_unusable_cards_are_left_out_and_hide_nothing(tell, machine, reason):
    tell(f"""
other_cards.install({machine})
listed = gk.devices()
assert "cuda" not in [info.backend for info in listed]
best = selection.best_device()
assert (best and best.info) == next(filter(selection.is_real, listed), None)
with pytest.raises(gk.DeviceError, match="{reason}"):
    gk.inv([[1.0]], device="cuda")
""")


def test_an_old_card_leaves_the_others_their_numbers_and_a_new_one_gets_ptx(tell):
    tell("""
machine = other_cards.install(35, 86, 120, compiler=other_cards.CUDA_12)
cuda = machine.cupy.cuda
with pytest.raises(gk.DeviceError, match="no longer compiles for cuda:0"):
    selection.open_device("cuda:0")
builds = ("cuda", 1, "sm_86", b"cubin"), ("cuda:2", 2, "compute_90", b"ptx")
for name, card, target, binary in builds:
    device = selection.open_device(name)
    with device.session():
        assert machine.current == card
        device.kernel(source.KERNELS / "self_test.cl", "square", group=1)
    assert f"-arch={target}" in cuda.nvrtc.compileProgram.call_args.args[1]
    assert cuda.driver.moduleLoadData.call_args.args == (binary,)
""")


def test_a_workspace_is_dropped_only_after_its_stream_has_finished(tell):
    tell("""
import weakref
waits = other_cards.install(86).cupy.cuda.runtime.streamSynchronize
device, waited_for = selection.open_device("cuda"), []
with device.session(7):
    workspace = device.keep("first", 1, set)
    weakref.finalize(workspace, lambda: waited_for.extend(c.args[0] for c in waits.mock_calls))
    del workspace
    for number in range(20):
        device.keep(number, 1, set)
assert waited_for == [7]
""")


@pytest.mark.parametrize("cluster", [4, 16])
def test_the_driver_is_asked_for_the_largest_cluster(tell, cluster):
    tell(f"""
other_cards.install(90, 89, cluster={cluster})
assert [selection.open_device(f"cuda:{{n}}").largest_cluster for n in (0, 1)] == [{cluster}, 1]
""")


@pytest.mark.parametrize("largest", [4, 8, 16])
def test_no_cluster_is_larger_than_the_driver_allows(largest):
    card = nvidia(90)
    card.largest_cluster = largest
    gk.inv_ex(np.eye(1500, dtype="f"), device=card)
    assert max(map(int, re.findall(r"#define CLUSTER (\d+)", "".join(card.programs)))) == largest


@pytest.mark.parametrize(("arch", "pays"), [(75, False), (86, False), (120, False), (80, True)])
def test_tensor_cores_are_used_only_where_they_pay(arch, pays):
    card = nvidia(arch)
    with card.tuning.trying("blocked", {"block": 256, "block_fraction": 1}):
        gk.inv_ex(np.eye(2048, dtype="f"), device=card, precision="tensor")
    products = card.cublas.subtract_product.mock_calls
    assert products
    assert any(product.args[1].dtype.itemsize == 2 for product in products) == pays


def test_hoppers_tensor_kernels_stay_in_registers(nvrtc_text):
    card = nvidia(90, shared_kib=227)
    with card.tuning.trying("cholesky", {"block": 512, "block_fraction": 1}):
        gk.cholesky_ex(np.eye(2048, dtype="f"), device=card, precision="tensor")
    (product,) = (text for text, name in card.programs.items() if name == "subtract_product")
    report = nvrtc_text(product, "90a")
    assert " 0 bytes stack frame" in report
    # As when the compiler has to wait after every product.
    assert "Performance Loss" not in report


def test_a_large_solve_builds_its_kernels_side_by_side():
    card, threads = nvidia(86), set()
    build = card._build
    card._build = lambda *arguments: threads.add(threading.current_thread()) or build(*arguments)
    gk.solve_ex(np.eye(700), np.ones(700), device=card)
    assert threads
    assert threading.main_thread() not in threads


@pytest.mark.gpu
def test_the_real_driver_answers(each_runtime):
    device = each_runtime
    if device.info.backend != "cuda":
        pytest.skip("CUDA only")
    from gausskit.device.backends import libcuda

    assert libcuda.has_context(device.ordinal)
    if device.limits.nvidia_arch == 90 and device.limits.compute_units >= 132:
        assert device.largest_cluster == 16
