"""One factor per channel, chosen to minimise the rounding noise that reaches the outputs.

A tensor's noise is its squared step, which its largest scaled values set, times the sensitivity of its
channels, which falls as they are scaled up. In the logarithms of the factors the sum is convex.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from quantize_cli.calibration.channels import FIXED, Channels
from quantize_cli.calibration.layer_inputs import LayerInputs
from quantize_cli.config.plan import Plan
from quantize_cli.fixed_point import Array, Format
from quantize_cli.graph.core import Graph
from quantize_cli.ops.linear import Mixing

_SWEEPS = 60
_ANCHOR = 0.005  # the pull towards 1 that holds channels of which the samples say nothing
_HIGHEST_ORDER = 8
_WEIGHT_SHARE = 0.25  # of the noise of nearest rounding, after second-order rounding
_VALUE_RANGE, _WEIGHT_RANGE = 1.3, 2.0  # a format's range, in power means

Pulls = Iterator[tuple[Array, Array, Array]]
"""Some factors' numbers, the noise that each takes away by growing, and the noise that it adds."""


@dataclass(frozen=True)
class _ValueNoise:
    numbers: Array
    peaks: Array
    sensitivity: Array
    bits: int

    def pulls(self, factors: Array) -> Pulls:
        own, order = factors[self.numbers], min(self.bits, _HIGHEST_ORDER)
        reach, powers = _soft_peak(self.peaks * own, order)
        noise = self.sensitivity / own**2 * (_VALUE_RANGE * reach / 2**self.bits) ** 2 / 12
        yield self.numbers, noise, noise.sum() * powers


@dataclass(frozen=True)
class _WeightNoise:
    """Arrays are [groups, outputs, inputs], with axes of size 1 where they do not vary."""

    outputs: Array
    inputs: Array
    magnitudes: Array  # the norm over the kernel's taps
    sensitivity: Array
    variances: Array  # summed over the taps
    bits: int

    def pulls(self, factors: Array) -> Pulls:
        rows, columns, order = factors[self.outputs], factors[self.inputs], _weight_order(self.bits)
        reach, powers = _soft_peak(self.magnitudes * (rows / columns).astype(np.float32), order)
        step = _WEIGHT_RANGE * reach / Format(self.bits, 0, True).high
        by_row, by_column = self.sensitivity / rows**2 * step**2 / 12 * _WEIGHT_SHARE, self.variances * columns**2
        row_noise, column_noise = by_row * by_column.sum(2, keepdims=True), by_column * by_row.sum(1, keepdims=True)
        yield self.outputs, row_noise, row_noise.sum() * powers.sum(2, keepdims=True)
        yield self.inputs, row_noise.sum() * powers.sum(1, keepdims=True), column_noise


def _weight_order(bits: int) -> int:
    """Higher than an activation's: other weights make up for rounding more easily than for clipping."""
    return min(2 * bits - 2, _HIGHEST_ORDER)


def _soft_peak(magnitudes: Array, order: int) -> tuple[float, Array]:
    """The power mean, and each value's share in it. Narrow formats clip outliers, so their order is low."""
    peak = float(magnitudes.max())
    if peak == 0:
        return 0.0, magnitudes
    powers = np.maximum(magnitudes / peak, 1e-3) ** order  # the floor avoids denormal numbers
    return peak * float(powers.mean()) ** (1 / order), powers / powers.sum()


def equalising_factors(
    graph: Graph, plan: Plan, seen: LayerInputs, channels: Channels, sensitivities: Mapping[str, Array]
) -> Array:
    noises = list(_noises(graph, plan, seen, channels, sensitivities))
    count = len(channels.groups)
    factors = np.ones(count)
    for _ in range(_SWEEPS):
        up, down = np.zeros((2, count))
        for numbers, saved, added in (pull for noise in noises for pull in noise.pulls(factors)):
            np.add.at(up, numbers, saved)
            np.add.at(down, numbers, added)
        typical = (np.bincount(channels.groups, up + down) / np.bincount(channels.groups))[channels.groups]
        anchor = (_ANCHOR * typical + 1e-30) / (1 + factors)
        factors *= np.clip((up + anchor) / (down + anchor * factors), 1e-3, 1e3) ** (1 / (2 + _HIGHEST_ORDER))
        factors[FIXED] = 1
    return factors


def _noises(
    graph: Graph, plan: Plan, seen: LayerInputs, channels: Channels, sensitivities: Mapping[str, Array]
) -> Iterator[_ValueNoise | _WeightNoise]:
    for node in graph.rounded:
        numbers, sensitivity = channels.values[node.name], sensitivities[node.name]
        request = plan.outputs[node.name]
        yield _ValueNoise(numbers, seen.peaks[node.name], sensitivity, request.bw - (request.signed or not node.clips))
        if isinstance(node.op, Mixing):
            weight, groups, bits = node.params["weight"], node.op.group_count(), plan.weights[node.name].bw
            taps = np.abs(weight, dtype=np.float64).reshape(groups, len(weight) // groups, weight.shape[1], -1)
            order = _weight_order(bits)
            yield _WeightNoise(
                numbers.reshape(groups, -1, 1),
                channels.inputs[node.name].reshape(groups, 1, -1),
                ((taps**order).mean(axis=3) ** (1 / order)).astype(np.float32),
                sensitivity.reshape(groups, -1, 1),
                seen.variances(node),
                bits,
            )
