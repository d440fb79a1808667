"""The error of each weight tensor, measured by rounding its rows at several FLs."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from quantize_cli.calibration.curve import FINENESS, Curve, on_grid
from quantize_cli.calibration.histograms import Histogram
from quantize_cli.calibration.second_order import Curvature
from quantize_cli.calibration.weighted_loss import Quantizer, WeightedLoss
from quantize_cli.fixed_point import Array, Levels
from quantize_cli.graph.core import Node
from quantize_cli.parallel import spans

_COLUMNS = 288  # correlations are measured within blocks of this many
_TRIAL_WEIGHTS = 1 << 15
_JUDGING_SHARE = 0.25


class _Block:
    """Some columns. They are rounded on one part of the patches and judged on the other, which no damping distorts."""

    def __init__(self, columns: slice, patches: Array) -> None:
        x, count = patches[:, columns], math.ceil(_JUDGING_SHARE * patches.shape[2])
        self._columns, self._curvature = columns, Curvature(x[:, :, : -count if x.shape[2] > 1 else None])
        self._covariance = x[:, :, -count:] @ x[:, :, -count:].mT / count
        # A column that never varied may do so in the next patch.
        unseen = float(self._covariance.diagonal(axis1=1, axis2=2).mean()) / x.shape[2] or 1.0
        self._covariance += unseen * np.eye(x.shape[1], dtype=np.float32)

    def errors(self, weights: Array, quantize: Quantizer) -> Array:
        own = weights[:, self._columns]
        changes = self._curvature.round(own, quantize).weights - own
        return np.maximum((changes * (self._covariance @ changes)).sum(axis=1), 0)


@dataclass(frozen=True)
class WeightTrial:
    """The weighted loss shortlists FLs; the layer's error after second-order rounding tells them apart."""

    matrix: Array  # [groups, rows, columns]
    sensitivity: Array  # [groups, rows]
    blocks: list[_Block]
    loss: WeightedLoss

    def curve(self, levels: Levels) -> Curve:
        first = self._least_loss_fl(self.matrix, levels) - 1
        tried, finer = np.arange(0, 3 * FINENESS + 1, 2), np.arange(3 * FINENESS)
        rows, shares = self._trial_rows()
        errors = self._errors(self.matrix[:, rows], levels, np.tile(first + tried / FINENESS, (1, len(rows), 1)))
        measured = np.einsum("gr,grf->f", self.sensitivity[:, rows] * shares, errors)
        return Curve(first, np.exp(np.interp(finer, tried, np.log(measured + 1e-300))))

    def channel_fls(self, levels: Levels, factor: float) -> tuple[int, ...]:
        """The best FL of each row, for the weights multiplied by `factor`."""
        matrix = self.matrix * factor
        centres = np.array([[self._least_loss_fl(row, levels) for row in group] for group in matrix])
        fls = centres[:, :, None] + np.array([0, -1, 1])
        best = self._errors(matrix, levels, fls).argmin(axis=2, keepdims=True)
        return tuple(np.take_along_axis(fls, best, axis=2).ravel().tolist())

    def _least_loss_fl(self, weights: Array, levels: Levels) -> int:
        return Histogram.of(weights).least_loss_fl(self.loss, levels.format.bw, levels.format.signed)

    def _errors(self, matrix: Array, levels: Levels, fls: Array) -> Array:
        """Each row's error at each of its FLs, as [groups, rows, FLs]."""
        trial = np.repeat(matrix, fls.shape[2], axis=1).mT
        scales = np.exp2(fls.reshape(len(fls), -1), dtype=np.float32)
        quantize = partial(on_grid, scales=scales, low=levels.low, high=levels.high)
        errors = [block.errors(trial, quantize) for block in self.blocks]
        return np.sum(errors, axis=0).reshape(*matrix.shape[:2], -1)

    def _trial_rows(self) -> tuple[Array, Array]:
        """Those with the largest weights, which clip first, and a spread of others; and how many each stands for."""
        order = np.argsort(-np.abs(self.matrix).max(axis=(0, 2)), kind="stable")
        half = max(_TRIAL_WEIGHTS // self.matrix[:, 0].size, 16) // 2
        others = order[half :: max((len(order) - half) // half, 1)]
        shares = [1.0] * len(order[:half]) + [len(order[half:]) / max(len(others), 1)] * len(others)
        return np.concatenate([order[:half], others]), np.array(shares)


def weight_trial(node: Node, patches: Array, sensitivity: Array, loss: WeightedLoss) -> WeightTrial:
    """`patches` are centred, and come from float inputs."""
    groups, columns, _ = patches.shape
    blocks = [_Block(span, patches) for span in spans(columns, _COLUMNS)]
    matrix = node.params["weight"].reshape(groups, -1, columns)
    return WeightTrial(matrix, sensitivity.reshape(groups, -1), blocks, loss)
