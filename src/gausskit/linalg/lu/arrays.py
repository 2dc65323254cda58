"""LU factors to and from LAPACK's two arrays, for frameworks, which can hold nothing else."""

from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.blas import batched, forms, lapack, stacks
from gausskit.linalg.blas.batched import Job, Option
from gausskit.linalg.blas.launching import groups_for, round_up
from gausskit.linalg.blas.substitution import Substitution
from gausskit.linalg.blas.trsm import UNIT_LOWER, UPPER
from gausskit.linalg.determinants import Swaps
from gausskit.linalg.factorisation import Factors
from gausskit.linalg.lu.layout import choose, fits_on_chip
from gausskit.linalg.places import Place
from gausskit.linalg.report import Report
from gausskit.linalg.results import Status, has_answer

_SOURCE = Path(__file__).with_name("kernels") / "swaps.cl"


def store(factors: Any, lu: Any, swaps: Any, *, transposed: bool) -> None:
    """Into packed arrays. Rows are numbered from 1."""
    place, (count, n, _) = factors.place, factors.lu.shape
    place.copy(lu.reshape(count, n, n), stacks.transposed(factors.lu) if transposed else factors.lu)
    if not place.device:
        swaps.reshape(count, n)[...] = factors.swaps + 1
        return
    kind, record = factors.pivots().swaps
    arguments = swaps, record, record.strides[0], n, kind is Swaps.ORDER
    _launch(place.device, "store_swaps", factors.dtype, count, *arguments)


def load(place: Place, lu: Any, swaps: Any, status: Any) -> Factors:
    """From stacks. A zero pivot, or a swap that LAPACK could not have made, counts as singular."""
    factors = (_LoadedOnDevice if place.device else _LoadedOnHost)(place, lu.shape[0], lu.dtype)
    place.copy(factors.status, status)
    factors.take(lu, swaps[:, :, 0])
    return factors


class _LoadedOnHost(Factors):
    def take(self, lu: Any, swaps: Any) -> None:
        self._lu, self._swaps, n = lu, swaps - 1, lu.shape[1]
        is_bad = (swaps <= np.arange(n)) | (swaps > n) | (np.diagonal(lu, 0, 1, 2) == 0)
        self.status[is_bad.any(axis=1) & (self.status < Status.SINGULAR)] = Status.SINGULAR
        self._usable = np.flatnonzero(has_answer(self.status) & ~is_bad.any(axis=1))

    def solve(self, b: Any, out: Any, *, adjoint: bool = False) -> None:
        (getrs,), x = lapack.routines(self._lu, "getrs"), out.reshape(b.shape)
        for index in self._usable:
            x[index] = getrs(self._lu[index], self._swaps[index], b[index], 2 * adjoint)[0]


class _LoadedOnDevice(Factors):
    def take(self, lu: Array, swaps: Array) -> None:
        device, (count, n, _) = self.place.device, lu.shape
        assert device
        self._device, self._lu, on_chip = device, lu, fits_on_chip(device, lu.dtype, n)
        size = n if on_chip else round_up(n)
        self._record, diagonal = device.empty((count, size), np.int32), stacks.diagonals(lu)
        given: Any = swaps, *swaps.strides, diagonal, *diagonal.strides, n, size, on_chip
        _launch(device, "load_swaps", lu.dtype, count, self._record, self.status, *given)
        self._substitution = None
        if not on_chip:
            padded = device.empty((count, size, size), lu.dtype)
            forms.on_device(device, padded, lu, forms.WHOLE)
            self._substitution = Substitution(device, padded, (UNIT_LOWER, UPPER), self._record)

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        if self._substitution:
            self._substitution(b, out, adjoint=adjoint)
            return
        arrays, report = (self._lu, b, out, self._record), Report.of_each(self.status, self.rcond)
        options = Option.ADJOINT * adjoint
        batched.launch(self._device, choose, Job.SUBSTITUTE, arrays, report, options)


def _launch(device: Device, name: str, dtype: Any, count: int, *arguments: Argument) -> None:
    group = min(64, device.limits.max_group)
    kernel = device.kernel(_SOURCE, name, dtype=dtype, group=group)
    kernel((groups_for(count, group),), *arguments, count)
