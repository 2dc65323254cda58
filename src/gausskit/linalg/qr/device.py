"""Least squares on a device: on chip, by a chain of groups, or blocked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.linalg.blas import stacks
from gausskit.linalg.factorisation import Goal
from gausskit.linalg.places import OnDevice
from gausskit.linalg.qr import batched, blocked, chains, host, layout, verdicts
from gausskit.linalg.report import Report

Fit = Callable[[Array, Array, Sequence[Array], Report], None]


class DeviceFit(host.HostFit):
    place: OnDevice

    def solve(self, goal: Goal, operands: Sequence[Array], out: Any, report: Report) -> None:
        a, b = operands
        key = DeviceFit, a.dtype, a.shape, a.strides, b.shape, b.strides, report.first, report.wants
        self.place.cached(key, partial(self._choose, a, b, report))(a, b, out, report)

    def _choose(self, a: Array, b: Array, report: Report) -> Fit:
        device, (count, m, n), k = self.place.device, a.shape, b.shape[2]
        if not (m and n and k):
            return self._without_work
        kernel = layout.choose(device, a.dtype, m, n, k, count)
        if chain := chains.choose(device, a, k, on_chip=kernel is not None):
            step = chain.at_once
        else:
            step = batched.at_once(m, n, k) if kernel else blocked.at_once(device, a, k)
        if step < count:
            return partial(self._in_parts, step)
        if chain:
            return chains.Fit(device, chain, a, b, report)
        if kernel is None:
            return partial(blocked.fit, device)
        tall = stacks.transposed(a) if m < n else a
        return batched.TreeLevel(device, kernel, tall, b, report, verdicts.tolerance(m, n))

    def _in_parts(
        self, step: int, a: Array, b: Array, out: Sequence[Array], report: Report
    ) -> None:
        count = a.shape[0]
        flat = [array.reshape(count, array.size // count) for array in out]
        for start in range(0, count, step):
            part = slice(start, min(start + step, count))
            own = report.part(start, part.stop, count)
            self.solve("solve", (a[part], b[part]), [array[part] for array in flat], own)

    def _without_work(self, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
        """A side is empty, which no kernel takes."""
        place = self.place
        results = host.fit(place.download(a), place.download(b))
        for target, result in zip((*out, report.status, report.rcond), results, strict=True):
            place.device.upload(target, np.ascontiguousarray(result))
