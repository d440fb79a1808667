"""Turn gradients into steps, and say how large they are as training goes on."""

import math
from typing import Protocol

import numpy as np

from quantize_cli.config.schema import Training
from quantize_cli.fixed_point import Array

MOMENTUM = 0.9
_WARM_UP = 0.05  # the share of the steps over which a falling schedule first rises


class Optimiser(Protocol):
    state: dict[str, Array]

    def direction(self, gradient: Array) -> Array:
        """The step for a rate of 1, to be subtracted."""
        ...


class Sgd:
    """With Nesterov momentum."""

    def __init__(self, momentum: float, size: int) -> None:
        self._momentum = momentum
        self._velocity = np.zeros(size, np.float32)
        self.state: dict[str, Array] = {"velocity": self._velocity}

    def direction(self, gradient: Array) -> Array:
        self._velocity *= self._momentum
        self._velocity += gradient
        return gradient + self._momentum * self._velocity


class Adam:
    _SQUARE_DECAY = 0.999
    _FLOOR = 1e-15  # keeps the averages of dead weights from becoming denormal numbers, which are slow

    def __init__(self, momentum: float, size: int) -> None:
        self._momentum = momentum
        self._mean, self._square = np.zeros((2, size), np.float32)
        self._steps = np.zeros((), np.int64)
        self.state: dict[str, Array] = {"mean": self._mean, "square": self._square, "updates": self._steps}

    def direction(self, gradient: Array) -> Array:
        self._steps += 1
        gradient = gradient + self._FLOOR
        self._mean += (1 - self._momentum) * (gradient - self._mean)
        self._square += (1 - self._SQUARE_DECAY) * (gradient * gradient - self._square)
        root_correction = math.sqrt(1 - self._SQUARE_DECAY ** int(self._steps))
        step: Array = self._mean / (np.sqrt(self._square) + 1e-8 * root_correction)
        step *= root_correction / (1 - self._momentum ** int(self._steps))
        return step


def make_optimiser(settings: Training, size: int, adams_momentum: float = MOMENTUM) -> Optimiser:
    kind, usual = (Adam, adams_momentum) if settings.optimizer == "adam" else (Sgd, MOMENTUM)
    return kind(usual if settings.momentum is None else settings.momentum, size)


def rate_factor(settings: Training, progress: float) -> float:
    """`progress` is the share of the steps done at the middle of this one."""
    if settings.schedule == "constant":
        return 1.0
    falling = 1 - progress if settings.schedule == "linear" else 0.5 + 0.5 * math.cos(math.pi * progress)
    return falling * min(progress / _WARM_UP, 1.0)
