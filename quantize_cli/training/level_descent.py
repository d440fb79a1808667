"""Training onto levels. docs/methods.md maps each claim of the patent to its place here."""

from collections.abc import Mapping

import numpy as np

from quantize_cli.config.schema import Qat
from quantize_cli.fixed_point import Array
from quantize_cli.graph.core import Graph
from quantize_cli.training.centring import Centring
from quantize_cli.training.optimisers import MOMENTUM, make_optimiser, rate_factor
from quantize_cli.training.parameters import Parameters

_PENALTY_RATES, _PENALTY_WEIGHTS = {"adam": 0.04, "sgd": 1.0}, (0.003, 100.0)
_HYBRID_RATES, _HYBRID_PULLS = {"adam": 0.02, "sgd": 0.1}, (0.1, 1.5)
_LEAST_SHARE = 0.15  # of the rate, for the finest levels


def geometric(ends: tuple[float, float], progress: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** progress)


class LevelDescent:
    """Descent that the levels limit. Each layer's rate is relative to the size of its weights."""

    adams_momentum = MOMENTUM

    def __init__(self, graph: Graph, settings: Qat) -> None:
        self.parameters = parameters = Parameters(graph)
        self.settings = settings
        self.vector = parameters.initial.copy()
        self._optimiser = make_optimiser(settings, self.vector.size, self.adams_momentum)
        self.state = {"vector": self.vector, **self._optimiser.state}
        self._layers = [(parameters.place(node, "weight"), node) for node in parameters.weighted]
        self._lowest, self._highest = np.full_like(self.vector, -np.inf), np.full_like(self.vector, np.inf)
        self._rates, self._steps = np.zeros_like(self.vector), np.full_like(self.vector, np.inf)
        for place, node in self._layers:
            levels, rows = node.weight_levels, node.params["weight"].reshape(len(node.params["weight"]), -1)
            steps = self._steps[place] = np.broadcast_to(levels.steps(2), rows.shape).ravel()
            self._lowest[place], self._highest[place] = levels.low * steps, levels.high * steps
            typical_code = float(np.sqrt(np.square(rows.ravel() / steps).mean())) or 1.0
            sizes, rate = levels.steps(1) * typical_code, settings.learning_rate or self.default_rate(typical_code)
            # SGD's step is as large as the gradient, which shrinks as the weights grow.
            rates = np.broadcast_to(rate * (sizes if settings.optimizer == "adam" else sizes**2), len(rows))
            self._rates[place], self._rates[parameters.place(node, "bias")] = rates.repeat(rows.shape[1]), rates
        self.clip_weights()

    def default_rate(self, typical_code: float) -> float:
        raise NotImplementedError

    def result(self) -> Array:
        """Every weight on its nearest level."""
        rounded = self.vector.copy()
        for place, node in self._layers:
            rounded[place] = node.weight_levels.quantize(rounded[place].reshape(node.params["weight"].shape)).ravel()
        return rounded

    def descend(self, gradient: Array, progress: float) -> None:
        direction = self._optimiser.direction(self.clip_gradient(gradient))
        self.vector -= rate_factor(self.settings, progress) * self._rates * direction
        self.clip_weights()

    def clip_gradient(self, gradient: Array) -> Array:
        """Zero what would push a weight on its lowest or highest level further out."""
        if not self.settings.clip_gradients:
            return gradient
        outward = ((self.vector <= self._lowest) & (gradient > 0)) | ((self.vector >= self._highest) & (gradient < 0))
        return gradient * ~outward

    def clip_weights(self) -> None:
        if self.settings.clip_weights:
            np.clip(self.vector, self._lowest, self._highest, out=self.vector)


class PenaltyDescent(LevelDescent):
    """Minimises task_weight * loss + penalty_weight * penalty, with float weights in the forward pass.

    The penalty is, summed over the layers, the mean squared distance of a layer's weights from their
    nearest levels, counted in steps of its format.
    """

    def __init__(self, graph: Graph, settings: Qat) -> None:
        super().__init__(graph, settings)
        self._penalty_slope = 2 / self._steps**2
        for place, node in self._layers:
            self._penalty_slope[place] /= node.params["weight"].size

    def default_rate(self, typical_code: float) -> float:
        """The finer the levels, the shorter the way to one."""
        return _PENALTY_RATES[self.settings.optimizer] / max(typical_code, 1)

    def in_forward_pass(self) -> Array:
        return self.vector

    def step(self, gradient: Array, progress: float) -> None:
        self.descend(self.cost_gradient(gradient, progress), progress)

    def cost_gradient(self, task_gradient: Array, progress: float) -> Array:
        """The task's weight falls and the penalty's rises as training goes on."""
        task_weight = geometric(self.settings.task_weight, progress)
        penalty_weight = geometric(self.settings.penalty_weight or _PENALTY_WEIGHTS, progress)
        return task_weight * task_gradient + penalty_weight * self._penalty_slope * (self.vector - self.result())


class HybridDescent(LevelDescent):
    """Rounded weights in the forward pass, and the penalty as a pull of its own after each step.

    The pull is relative to the step, so it needs no tuning to the scale of the loss. It ends the flipping of
    weights that lie between two levels.
    """

    adams_momentum = 0.5  # with more, weights that stand in for each other all change level before one is noticed

    def __init__(self, graph: Graph, settings: Qat, mean_patches: Mapping[str, Array] = {}) -> None:
        super().__init__(graph, settings)
        self._centring = Centring(self.parameters, mean_patches)
        self._pull = self._rates / self._steps
        self._rounded = self.state["rounded"] = self.result()

    def default_rate(self, typical_code: float) -> float:
        """Weights on fine levels need no large steps to change level, and only suffer from them."""
        return _HYBRID_RATES[self.settings.optimizer] * max(1 / max(typical_code, 1), _LEAST_SHARE)

    def in_forward_pass(self) -> Array:
        return self._rounded

    def step(self, gradient: Array, progress: float) -> None:
        strength = geometric(self.settings.penalty_weight or _HYBRID_PULLS, progress)
        share = np.minimum(strength * rate_factor(self.settings, progress) * self._pull, 1)
        self.vector += share * (self._rounded - self.vector)
        self.descend(self._centring.centred(gradient), progress)
        rounded = self.result()
        self._centring.follow(rounded - self._rounded, self.vector, rounded)
        self._rounded[:] = rounded
