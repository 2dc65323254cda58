"""The heat that has passed each surface over a run, from one steady solve at its end.

The network is linear, so the field's mean over the run is in balance with the inputs' means, less
the heat that each cell has stored. Its flows are the mean flows. The steps thus need keep no tally.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gausskit.device.interop import NUMPY
from gausskit.heat.arguments import Arguments
from gausskit.heat.elliptic.steady import solve_steady
from gausskit.heat.problem.conditions import without_radiation
from gausskit.heat.problem.fields import Field, HostArray, on_host
from gausskit.heat.problem.grid import integral
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import cell_volumes, find_surfaces

_NOTABLE = 0.01


@dataclass
class Passage:
    """Called, it gives that heat by the surfaces' names."""

    mean: Problem
    start: Callable[[], Field]
    end: Callable[[], Field]
    time: float
    radiated: HostArray | None
    """A row of the heat through each radiating cell face, which is not linear and needs a tally.

    Long steps must guess at the course of each face's cell, and give that guess's integral as a
    second row. The face's tangent then passes what the guess has missed, so no heat is lost.
    """

    def __call__(self) -> dict[str, float]:
        return dict(self._heat)

    @cached_property
    def _heat(self) -> dict[str, float]:
        problem = self.mean.mapped(lambda a: on_host(a).astype(float), dtype=np.dtype(float))
        heat = dict.fromkeys(problem.surface_names(), 0.0)
        if not self.time:
            return heat
        end = np.array(on_host(self.end()), float)
        stored = np.asarray(problem.capacity) * (
            end - on_host(self.start()).astype(self.mean.dtype)
        )
        source = np.ascontiguousarray(np.asarray(problem.source) - stored / self.time)
        films, blur = [], self._blur(problem, end, stored)
        if problem.radiates:
            first = 0
            for s in (s for s in find_surfaces(problem, end) if s.radiates and len(s.cells)):
                if self.radiated is None:
                    raise ValueError("part of this run was under MPI, which sums no radiated heat")
                own, *guess = self.radiated[:, first : (first := first + len(s.cells))]
                heat[s.name] += float(own.sum())
                source.flat[s.cells] += own / cell_volumes(problem, s.cells) / self.time
                if guess:
                    inner = guess[0] / self.time
                    films.append(replace(s.linearised(s.radiating_at(inner)), ambient=inner))
            faces = tuple((without_radiation(a), without_radiation(b)) for a, b in problem.faces)
            regions = {name: without_radiation(c) for name, c in problem.regions.items()}
            problem = replace(problem, faces=faces, regions=regions)
        given = Arguments(replace(problem, source=source), end, "auto", NUMPY, None)
        mean = solve_steady(given, None, 5000, None, strict=False, films=films)
        flows = mean.flows
        for s in films:
            flows[s.name] += float(s.area @ s.linear_balance(mean.u.flat[s.cells])[0])
        heat = {name: heat[name] + flows[name] * self.time for name in heat}
        if blur > _NOTABLE * max(map(abs, heat.values())):
            warnings.warn(
                "the heat may be far off, as float32 cannot resolve so small a change "
                "of temperature. Use float64, or subtract a reference temperature",
                RuntimeWarning,
                stacklevel=5,
            )
        return heat

    def _blur(self, problem: Problem, end: HostArray, stored: HostArray) -> float:
        """The heat in float32's rounding of the cells, if notable beside what they store."""
        if self.mean.dtype != np.float32 or not (surfaces := find_surfaces(problem, end)):
            return 0.0
        felt = stored != 0
        for s in surfaces:
            felt.flat[s.cells] |= s.balance(end.flat[s.cells])[0] != 0
        box = [range(count) for count in problem.shape]
        rounding = np.asarray(problem.capacity) * np.spacing(np.abs(end, dtype=np.float32)) / 2
        blur = integral(felt * rounding, problem.axes, box)
        return blur if blur > _NOTABLE * integral(np.abs(stored), problem.axes, box) else 0.0
