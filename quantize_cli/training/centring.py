"""Let each bias undo the shift that a change of its weights gives to the mean of their sums.

Inputs behind a Relu have a large mean, so without this a weight could hardly change level on its own.
"""

from collections.abc import Mapping

from quantize_cli.fixed_point import Array
from quantize_cli.training.parameters import Parameters


class Centring:
    def __init__(self, parameters: Parameters, mean_patches: Mapping[str, Array]) -> None:
        """A mean patch is [groups, columns, 1]. Layers that have none are left alone."""
        self._layers = [
            (parameters.place(node, "weight"), parameters.place(node, "bias"), mean_patches[node.name])
            for node in parameters.weighted
            if node.name in mean_patches
        ]

    def centred(self, gradient: Array) -> Array:
        """The gradient, given that the biases follow."""
        gradient = gradient.copy()
        for weights, biases, mean in self._layers:
            gradient[weights] -= (gradient[biases].reshape(len(mean), -1, 1) * mean.mT).ravel()
        return gradient

    def follow(self, change: Array, *vectors: Array) -> None:
        """Move the biases in each vector for that change of the weights."""
        for weights, biases, mean in self._layers:
            shift = (change[weights].reshape(len(mean), -1, mean.shape[1]) @ mean).ravel()
            for vector in vectors:
                vector[biases] -= shift
