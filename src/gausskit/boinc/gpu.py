"""From the client's name for a GPU to ours."""

from itertools import groupby

from gausskit.boinc.task import Task
from gausskit.device import selection
from gausskit.device.info import DeviceInfo
from gausskit.errors import DeviceError

# Older clients do not say which OpenCL device they mean.
_FIRST_CLIENT_WITH_OPENCL_INDEX = (7, 0, 12)


def assigned_device(task: Task, backend: str | None, client_version: tuple[int, ...]) -> str:
    """The id of the device that `task` may use, and never that of another."""
    if not task.gpu_type:
        return "host" if backend is None else cpu_device(backend)
    devices = selection.devices()
    cuda = f"cuda:{task.gpu_device_num}"
    if backend != "opencl" and task.gpu_type == "NVIDIA" and cuda in (d.id for d in devices):
        return cuda
    if backend != "cuda" and (found := _opencl_gpu(task, devices, client_version)):
        return found
    raise DeviceError(
        f"the client assigned {task.gpu_type} GPU {task.gpu_device_num}, which "
        f"{backend or 'CUDA or OpenCL'} does not offer; check its driver"
    )


def cpu_device(backend: str) -> str:
    """The id of the best device of `backend` that is no GPU."""
    real = filter(selection.is_real, selection.devices())
    listed = [d for d in real if d.backend == backend and not d.is_gpu]
    if not listed:
        raise DeviceError(f"the client assigned no GPU, and {backend} has no CPU device")
    return listed[0].id


def _opencl_gpu(
    task: Task, devices: list[DeviceInfo], client_version: tuple[int, ...]
) -> str | None:
    gpus = sorted((d for d in devices if d.backend == "opencl" and d.is_gpu), key=_position)
    if task.gpu_opencl_dev_index >= 0:
        # The index counts one platform's GPUs, of any vendor.
        platforms = [list(group) for _, group in groupby(gpus, lambda gpu: _position(gpu)[0])]
        index = task.gpu_opencl_dev_index
    elif client_version < _FIRST_CLIENT_WITH_OPENCL_INDEX:
        platforms = [[gpu for gpu in gpus if _gpu_type(gpu.vendor) == task.gpu_type]]
        index = task.gpu_device_num
    else:
        return None
    for platform in platforms:
        if 0 <= index < len(platform) and _gpu_type(platform[index].vendor) == task.gpu_type:
            return platform[index].id
    return None


def _position(device: DeviceInfo) -> list[int]:
    return [int(number) for number in device.id.split(":")[1:]]


def _gpu_type(vendor: str) -> str:
    if "AMD" in vendor or "Advanced Micro Devices" in vendor:
        return "ATI"
    types = {"nvidia": "NVIDIA", "intel": "intel_gpu", "apple": "apple_gpu"}
    return next((name for word, name in types.items() if word in vendor.lower()), vendor)
