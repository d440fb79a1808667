"""Fit one layer's rounded weights and bias to given inputs and wanted sums."""

from dataclasses import dataclass

import numpy as np

from quantize_cli.calibration.frontier import FEWEST_CHUNKS, Chunks
from quantize_cli.calibration.layer_rounding import round_layer
from quantize_cli.calibration.layer_samples import Examples, LayerSampler
from quantize_cli.calibration.target_fit import excess_bits
from quantize_cli.config.plan import Plan
from quantize_cli.fixed_point import Array, Rounding, epsilon_of
from quantize_cli.graph.core import Node
from quantize_cli.integer.rules import storable_bias


@dataclass(frozen=True)
class LayerFit:
    node: Node
    unrounded: Array
    factors: Array  # by which each output channel is now multiplied
    mean_patch: Array  # [groups, columns, 1]


@dataclass(frozen=True)
class _Option:
    unrounded: Array  # [groups, rows, columns]
    factors: Array
    weight_change: Array  # from the float weights, with the factors undone
    bias_change: Array

    def error(self, examples: Examples, coupling: Array | None) -> float:
        misses = examples.left(self.weight_change) - self.bias_change
        return (misses * (misses if coupling is None else coupling @ misses)).sum(dtype=float)


def fit_layer(
    node: Node, plan: Plan, inputs: Chunks, targets: Chunks, rescalable: Array, coupling: Array | None
) -> LayerFit:
    """Second-order rounding and bias correction are each kept only if they win on the chunks set aside."""
    sampler = LayerSampler(node, inputs, targets, plan.config.seed)
    matrix, ones = sampler.matrix, np.ones_like(sampler.bias)
    set_aside = range(0, len(inputs), FEWEST_CHUNKS)
    fitted = [index for index in range(len(inputs)) if index not in set_aside]
    mean, examples = sampler.mean(fitted), sampler.draw(fitted)
    np.subtract(examples.patches, mean.patches, out=examples.patches)
    np.subtract(examples.misses, mean.misses, out=examples.misses)

    def option(unrounded: Array, factors: Array, corrects_bias: bool = True) -> _Option:
        rounded = node.weight_levels.quantize(unrounded.reshape(-1, matrix.shape[2])).reshape(matrix.shape)
        change = rounded / factors - matrix
        return _Option(unrounded, factors, change, mean.left(change) * corrects_bias)

    second_order = option(*round_layer(node, matrix, examples, rescalable.reshape(ones.shape), coupling))
    trial = sampler.draw(set_aside)
    options = [option(matrix, ones, corrects_bias=False), option(matrix, ones), second_order]
    for best in sorted(options, key=lambda candidate: candidate.error(trial, coupling)):
        bias = (sampler.bias + best.bias_change) * best.factors + _lost_on_average(node, plan.config.target.rounding)
        version = node.with_params(weight=best.unrounded.reshape(node.params["weight"].shape), bias=bias.ravel())
        if not excess_bits(version := storable_bias(version, plan.config.target), plan):
            return LayerFit(version.on_levels(), version.params["weight"], best.factors.ravel(), mean.patches)
    nearest = storable_bias(node.on_levels(), plan.config.target)
    return LayerFit(nearest, node.params["weight"], ones.ravel(), mean.patches)


def _lost_on_average(node: Node, rounding: Rounding) -> float:
    """What rounding down takes from the output, so that the bias can give it back."""
    return (0.5 - epsilon_of(rounding)) * max(node.fixed.step - node.input.fixed.step * node.weight_levels.step, 0)
