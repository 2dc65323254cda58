"""The twin on a device of `islands.pin_islands`. Use it in one of the device's sessions.

`aggregates` merges each connected piece into one node. So a sum over every piece at once is a trip
down those levels and back, which needs neither labels nor atomics.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument
from gausskit.heat.elliptic.device_aggregates import KERNELS, device_aggregates
from gausskit.heat.elliptic.islands import PIN_SHARE, Pinned
from gausskit.heat.problem.device_network import DeviceDiscretisation, DeviceNetwork

_SEALED, _PINNED = 1, 2


def pin_device_islands(
    problem: DeviceDiscretisation, network: DeviceNetwork, source: Array, u: Array, rounding: float
) -> Pinned[Array]:
    pieces, real = _Pieces(network, u), network.dtype.type
    over, launch, kinds = pieces.over, pieces.launch, pieces.kinds
    bounds = network.vector(), network.vector()
    problem.launch("surroundings", u.size, *bounds, pieces.capacity)
    is_heated = network.extremes(bounds[0])[1] == math.inf
    start, u = u, over(pieces.copy(u), greatest=True)
    launch(
        "settle", network.links, source, *(over(b, greatest=True) for b in bounds), start, u, kinds
    )
    del bounds
    u = pieces.keep_heat(u, kind=_SEALED)
    if not is_heated:
        return Pinned(u)

    net, gross = over(pieces.copy(source)), network.vector()
    launch("magnitudes", source, gross)
    ground = over(pieces.copy(network.links[-1]))
    launch("cancel_sources", source, ground, net, over(gross), real(rounding), kinds)
    if not network.extremes(gross)[1]:
        return Pinned(u)
    excess, tickets = max(network.extremes(net), key=abs), ground
    del net, gross
    launch("totals", network.links, tickets)
    best = over(pieces.copy(tickets), greatest=True)
    launch("draw_tickets", best, tickets)
    winners = over(tickets, greatest=True)
    launch("pin", network.links, source, best, winners, real(PIN_SHARE), u, kinds)
    return Pinned(u, excess, partial(pieces.keep_heat, kind=_PINNED))


class _Pieces:
    def __init__(self, network: DeviceNetwork, start: Array) -> None:
        self._network, self._start = network, start
        self._levels = [stars for _, stars in device_aggregates(network)]
        self.kinds = network.kernels.device.empty(network.shape, np.uint8)
        self.capacity = network.vector()

    def over(self, values: Array, *, greatest: bool = False) -> Array:
        """Replace each value by the sum over its piece, or by the `greatest` there."""
        sums = [values]
        for stars in self._levels:
            sums.append(self._network.kernels.empty((stars.count,)))
            stars.restrict(sums[-2], sums[-1], greatest=greatest)
        for stars in reversed(self._levels):
            coarse = sums.pop()
            stars.interpolate(coarse, sums[-1], add=False)
        return values

    def keep_heat(self, u: Array, kind: int) -> Array:
        """The field in which each island of that kind has the heat that it started with."""
        capacity, gained = self.copy(self.capacity), self._network.vector()
        self.launch("gains", capacity, u, self._start, gained)
        self.launch("give_back", self.over(capacity), u, self.over(gained), self.kinds, kind)
        return gained

    def copy(self, values: Array) -> Array:
        return self._network.combine(1, values, 0, values)

    def launch(self, name: str, *arguments: Argument) -> None:
        kernels, cells = self._network.kernels, self._network.cells
        kernels.over_cells(KERNELS / "islands.cl", name, self._start.size, cells, *arguments)
