"""Choose the open weight widths. Estimated errors propose tables, and the integer model decides."""

import logging
import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from quantize_cli.budget.knapsack import Choice, Front
from quantize_cli.budget.limits import Judge, Reached
from quantize_cli.calibration.levels import Derived, derive_levels
from quantize_cli.calibration.measured_levels import weight_errors
from quantize_cli.calibration.search import choose_formats, round_weights
from quantize_cli.config.plan import Plan
from quantize_cli.config.schema import Weights
from quantize_cli.config.widths import special_widths
from quantize_cli.data.splits import Splits
from quantize_cli.graph.core import Graph
from quantize_cli.integer.size import packed_bytes

_CAUTION = 1.5  # standard errors by which a table should clear a limit, so that it holds on other samples too
_STEPS = 63  # of the bisection: it takes six trials

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Trial:
    derived: Derived  # with levels, and its weights still float
    reached: Reached


def derive_levels_within_budget(graph: Graph, plan: Plan, data: Splits) -> Derived:
    """`derive_levels`, with the widths chosen first where the budget leaves them open."""
    if not plan.budgeted:
        return derive_levels(graph, plan, data)
    search = _Search(graph, plan, data)
    best = search.smallest_that_holds() if plan.config.budget.limits_accuracy else search.best_that_fits()
    return best.derived


class _Search:
    def __init__(self, graph: Graph, plan: Plan, data: Splits) -> None:
        self._graph, self._plan, self._data, self._budget = graph, plan, data, plan.config.budget
        self._counts = {node.name: node.params["weight"].size for node in graph.weighted if node.name in plan.budgeted}
        self._widths = sorted(set(self._budget.bits))
        self._judge = Judge(graph, data.set_aside if self._budget.limits_accuracy else data.calibration, plan.config)
        self._trials: dict[tuple[int, ...], _Trial] = {}

    def best_that_fits(self) -> _Trial:
        """The estimates' best table, unless a uniform one that fits, with wide ends or without, comes close."""
        limit = self._budget.const_bytes or 0
        # What is not an open weight takes the same room in every table; any one of them shows how much.
        guess = max((w for w in self._widths if self._size(self._uniform(w)) < limit), default=self._widths[0])
        room = limit - (self._try(self._uniform(guess)).reached.const_bytes - self._size(self._uniform(guess)))
        width = max((w for w in self._widths if self._size(self._uniform(w)) <= room), default=self._widths[0])
        uniform = self._try(self._uniform(width))
        uniform.reached.require(self._budget, "with the narrowest widths, the model")
        front = self._front(width)
        mixed = self._try(front.widths(int(np.searchsorted(front.sizes, room, side="right")) - 1))
        plain = [uniform]
        if inner := [w for w in self._widths if self._size(self._with_wide_ends(w)) <= room]:
            plain.append(self._try(self._with_wide_ends(max(inner))))
        merits = [(trial.reached.sqnr, trial) for trial in plain]
        merits.append((mixed.reached.sqnr - _CAUTION * mixed.reached.sqnr_error, mixed))
        fitting = [(merit, trial) for merit, trial in merits if not trial.reached.shortfalls(self._budget)]
        return max(fitting, key=lambda pair: pair[0])[1]

    def smallest_that_holds(self) -> _Trial:
        accuracy = self._budget.model_copy(update={"const_bytes": None})
        widest = self._try(self._uniform(self._widths[-1]))
        if "qat" not in self._plan.config.model_fields_set:  # training may yet close the gap
            widest.reached.require(accuracy, "with the widest widths, the model")
        if widest.reached.shortfalls(accuracy, _CAUTION):
            return widest
        front = self._front(self._widths[len(self._widths) // 2])
        gains = -np.log(front.errors + 1e-30)
        places = np.unique(np.searchsorted(gains, np.linspace(gains[0], gains[-1], _STEPS)))

        def holds(trial: _Trial) -> bool:
            return not trial.reached.shortfalls(accuracy, _CAUTION)

        bisect_left(places.tolist(), True, key=lambda place: holds(self._try(front.widths(place))))
        best = min(filter(holds, self._trials.values()), key=lambda trial: trial.reached.const_bytes)
        # Accuracy that holds without its margin is still worth having, if only that fits.
        too_large = best.reached.const_bytes > (self._budget.const_bytes or math.inf)
        return self.best_that_fits() if too_large else best

    def _front(self, typical_width: int) -> Front:
        plan = self._planned(self._uniform(typical_width))
        errors = weight_errors(self._graph, plan, self._data.calibration, self._widths)
        return Front(
            {
                name: {width: Choice(packed_bytes(count, width), errors[name][width]) for width in self._widths}
                for name, count in self._counts.items()
            }
        )

    def _try(self, widths: Mapping[str, int]) -> _Trial:
        key = tuple(widths[name] for name in self._counts)
        if key not in self._trials:
            plan = self._planned(widths)
            derived = derive_levels(self._graph, plan, self._data)
            marked = choose_formats(derived.graph, plan, self._data, derived.survey)
            reached = self._judge(round_weights(marked, plan, self._data).graph)
            log.info("Tried a table of %d bytes: %.1f dB.", reached.const_bytes, reached.sqnr)
            self._trials[key] = _Trial(derived, reached)
        return self._trials[key]

    def _planned(self, widths: Mapping[str, int]) -> Plan:
        chosen = {name: replace(self._plan.weights[name], bw=width) for name, width in widths.items()}
        return replace(self._plan, weights={**self._plan.weights, **chosen})

    def _uniform(self, width: int) -> dict[str, int]:
        return dict.fromkeys(self._counts, width)

    def _with_wide_ends(self, width: int) -> dict[str, int]:
        """The table that people write by hand."""
        ends = special_widths(self._graph, Weights(first_bits=self._widths[-1], last_bits=self._widths[-1]))
        return {name: ends[name] or width for name in self._counts}

    def _size(self, widths: Mapping[str, int]) -> int:
        return sum(packed_bytes(count, widths[name]) for name, count in self._counts.items())
