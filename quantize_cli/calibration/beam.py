"""Second-order rounding that keeps several partial solutions per row, and tries two levels for each weight.

The nearest level can leave an error that the open columns cannot make up for, above all with few levels.
"""

import numpy as np

from quantize_cli.calibration.second_order import PANEL, Curvature
from quantize_cli.calibration.weighted_loss import Quantizer
from quantize_cli.fixed_point import Array
from quantize_cli.parallel import spans


def beam_round(
    curvature: Curvature, weights: Array, quantize: Quantizer, correlation: Array, step: float, width: int
) -> Array:
    """The weights of `Curvature.round`, for a width of 1. `step` leads from a level to its neighbour."""
    factor, start, misses = curvature.factor, curvature.ordered(weights), curvature.misses(correlation)
    problems, columns, rows = start.shape
    changes = np.zeros((problems, rows * width, columns), np.float32)
    costs = np.full((problems, rows, width), np.inf, np.float32)
    costs[:, :, 0] = 0
    firsts = width * np.arange(problems * rows).reshape(problems, rows, 1)  # of each row's solutions, counted flat

    for panel in reversed(spans(columns, PANEL)):
        done = slice(panel.stop, None)
        left = misses[:, panel].repeat(width, axis=2) - factor[:, done, panel].mT @ changes[:, :, done].mT
        # Only the panel's changes follow each choice. The others catch up at its end.
        recent = np.zeros((problems, rows * width, panel.stop - panel.start), np.float32)
        ancestors = np.arange(costs.size)
        for index, k in reversed(list(enumerate(range(panel.start, panel.stop)))):
            pivot, weight = factor[:, k, k, None, None], start[:, k, :, None]
            miss = left[:, index].take(ancestors) - (recent @ factor[:, panel, k, None]).ravel()
            wanted = weight + miss.reshape(costs.shape) / pivot
            nearest = quantize(wanted)
            other = quantize(nearest + np.copysign(np.float32(step), wanted - nearest))
            near_cost, other_cost = (costs + np.square((wanted - level) * pivot) for level in (nearest, other))
            trials = np.concatenate([near_cost, np.where(other == nearest, np.inf, other_cost)], axis=2)
            kept = trials.argpartition(width - 1, axis=2)[:, :, :width]
            parents, chosen = (firsts + kept % width).ravel(), 2 * firsts + kept
            costs, ancestors, recent = trials.take(chosen), ancestors[parents], _solutions(recent, parents)
            recent[:, :, index] = (np.concatenate([nearest, other], axis=2).take(chosen) - weight).reshape(problems, -1)
        changes = _solutions(changes, ancestors)
        changes[:, :, panel] = recent
    best = _solutions(changes, (firsts + costs.argmin(axis=2, keepdims=True)).ravel())
    return curvature.unordered(quantize(start + best.mT))


def _solutions(changes: Array, numbers: Array) -> Array:
    problems, _, columns = changes.shape
    return changes.reshape(-1, columns).take(numbers, axis=0).reshape(problems, -1, columns)
