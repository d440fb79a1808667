"""Each technique of the default path, and a way to take it out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np

from quantize_cli.calibration import (
    activation_curves,
    frontier,
    layer_fit,
    layer_rounding,
    measured_levels,
    refit,
    second_order,
    survey,
)
from quantize_cli.fixed_point import Array


def _unit_factors(graph: Any, plan: Any, data: Any, channels: Any, gains: Any) -> Array:
    return np.ones(len(channels.groups))


WITHOUT: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "equalisation": lambda: mock.patch.object(measured_levels, "equalising_factors", _unit_factors),
    "gains": lambda: mock.patch.object(measured_levels, "choose_gains", lambda _, count: np.zeros(count, int)),
    "measured saturation": lambda: mock.patch.object(survey, "activation_curves", lambda *_: {}),
    "caution about saturation": lambda: mock.patch.multiple(activation_curves, _CAUTION=0, _MOST_OVERSHOOT=0),
    "second-order rounding and refit": lambda: mock.patch.object(
        layer_fit, "round_layer", lambda _, matrix, __, rows, ___: (matrix, np.ones(rows.shape, np.float32))
    ),
    "those and bias correction": lambda: mock.patch.object(refit, "FEWEST_SAMPLES", np.inf),
    "the beam": lambda: mock.patch.object(layer_rounding, "_WIDEST_BEAM", 1),
    "coupled rows": lambda: mock.patch.object(refit, "couplings", lambda *_: {}),
    "discounting chance": lambda: mock.patch.object(
        layer_rounding, "_trusted_correlation", lambda _, x, misses: x @ misses.mT / x.shape[2]
    ),
    "polishing": lambda: mock.patch.object(second_order.Curvature, "polish", lambda _, __, rounded, *___: rounded),
    "row factors": lambda: mock.patch.object(layer_rounding, "_MOST_FACTORS", 1),
    "shortcut correction": lambda: mock.patch.object(refit, "_targets", lambda _, n, front: front.exact.values[n]),
    "saturated targets": lambda: mock.patch.object(frontier, "stored_range", lambda node, _: node.clip),
}
