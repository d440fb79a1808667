"""Round one layer's weights so that its sums miss the wanted ones as little as the outputs can tell."""

import math
from functools import partial

import numpy as np

from quantize_cli.calibration.beam import beam_round
from quantize_cli.calibration.curve import on_grid
from quantize_cli.calibration.layer_samples import Examples
from quantize_cli.calibration.second_order import Curvature
from quantize_cli.calibration.weighted_loss import Quantizer
from quantize_cli.fixed_point import Array, Levels
from quantize_cli.graph.core import Node
from quantize_cli.parallel import ordered_map, spans

_COLUMNS = 1152  # wider layers are fitted a block at a time
_TRIAL_WEIGHTS = 1 << 18
_MOST_FACTORS = 12
_SMALLEST_FACTOR = 0.8  # none is above 1, which could make the output saturate
_WIDEST_COARSE = 5  # bits; with more, the activations' error hides what a longer search gains
_BEAM_WEIGHTS, _WIDEST_BEAM = 1 << 22, 64
_TEAMS = 4


def is_coarse(node: Node) -> bool:
    return node.weight_levels.format.bw <= _WIDEST_COARSE


def round_layer(
    node: Node, matrix: Array, centred: Examples, rescalable: Array, coupling: Array | None
) -> tuple[Array, Array]:
    """Weights that round to the best ones, and the factors of their rows."""
    levels, columns = node.weight_levels, matrix.shape[2]
    # A row with an FL of its own is scaled so that it rounds on the layer's finest grid.
    to_grid = np.broadcast_to(levels.step / levels.steps(2), (rescalable.size, 1)).reshape(rescalable.shape)
    matrix, misses, quantize = matrix * to_grid, centred.misses * to_grid, _nearest(levels)
    blocks = spans(columns, math.ceil(columns / math.ceil(columns / _COLUMNS)))
    unrounded, factors = np.empty_like(matrix), np.ones(rescalable.shape, np.float32)

    curvatures = ordered_map(lambda block: Curvature(centred.patches[:, block]), blocks)
    for block, curvature in zip(blocks, curvatures, strict=True):
        x, start = centred.patches[:, block], matrix[:, :, block].mT
        correlation = _trusted_correlation(curvature, x, misses)
        if len(blocks) == 1 and rescalable.any():
            noise = (node.fixed.step * to_grid) ** 2 / 12
            factors = np.where(rescalable, _best_factors(curvature, start, quantize, correlation, noise), factors)
        start, correlation, scales = start * factors.mT, correlation * factors.mT, factors * to_grid
        if coupling is None:
            unrounded[:, :, block] = _round_rows(node, curvature, start, correlation).mT
        else:
            unrounded[:, :, block] = _round_teams(node, curvature, start, correlation, coupling / scales / scales.mT).mT
        if block is not blocks[-1]:
            misses = misses - (quantize(unrounded[:, :, block]) - start.mT) @ x
    return unrounded / to_grid, factors


def _trusted_correlation(curvature: Curvature, x: Array, misses: Array) -> Array:
    """Of the columns with the misses. What two halves of the examples disagree on is chance, and is shrunk away."""
    half, count = x.shape[2] // 2, x.shape[2]
    first, second = (x[:, :, part] @ misses[:, :, part].mT / count for part in (slice(half), slice(half, None)))
    found, chance = (np.square(curvature.misses(c)).sum(dtype=float) for c in (first + second, first - second))
    # Squaring the share spares a fit whose few strong directions stand beside many that are chance.
    return (first + second) * np.float32(1 - min(chance / (found or 1), 1) ** 2)


def _round_teams(node: Node, curvature: Curvature, weights: Array, correlation: Array, coupling: Array) -> Array:
    """Rows are rounded a few at a time. Those still open make the errors that cancel theirs at the outputs."""
    rows, unrounded, wanted = weights.shape[2], np.empty_like(weights), correlation.copy()
    for team in spans(rows, math.ceil(rows / _TEAMS)):
        start, later = weights[:, :, team], slice(team.stop, None)
        unrounded[:, :, team] = _round_rows(node, curvature, start, wanted[:, :, team])
        left = wanted[:, :, team] - curvature.times(_nearest(node.weight_levels)(unrounded[:, :, team]) - start)
        wanted[:, :, later] += left @ np.linalg.solve(coupling[:, later, later], coupling[:, later, team]).mT
    return unrounded


def _round_rows(node: Node, curvature: Curvature, weights: Array, correlation: Array) -> Array:
    quantize, width = _nearest(node.weight_levels), min(_BEAM_WEIGHTS // node.params["weight"].size, _WIDEST_BEAM)
    if is_coarse(node) and width > 1:
        rounded = beam_round(curvature, weights, quantize, correlation, node.weight_levels.step, width)
    else:
        rounded = curvature.round(weights, quantize, correlation).weights
    return curvature.polish(weights, rounded, quantize, correlation)


def _nearest(levels: Levels) -> Quantizer:
    """On the finest channel's grid. It is called once per column, so it spares `Levels.quantize`'s cases."""
    if levels.listed:
        return levels.quantize
    return partial(on_grid, scales=np.float32(1 / levels.step), low=levels.low, high=levels.high)


def _best_factors(
    curvature: Curvature, weights: Array, quantize: Quantizer, correlation: Array, output_noise: Array
) -> Array | np.float32:
    """Round each row at several scales. A short row often lies much nearer the levels at one of them."""
    if (count := min(_TRIAL_WEIGHTS // weights.size, _MOST_FACTORS)) < 2:
        return np.float32(1)
    trials = np.geomspace(1, _SMALLEST_FACTOR, count, dtype=np.float32)
    start, wanted = ((part[..., None] * trials).reshape(*weights.shape[:2], -1) for part in (weights, correlation))
    errors = curvature.round(start, quantize, wanted).errors.reshape(len(weights), -1, count)
    return trials[((errors + output_noise) / trials**2).argmin(axis=2, keepdims=True)]
