"""Round weights one column at a time, letting the columns still open make up for each error.

With H = X X' + damping = L L', the layer's squared error is |L' (q - w) - z|^2 plus a constant. L is triangular,
so the last column can be rounded on its own, then the one before it, and so on. Arrays have a leading axis of
independent problems, such as a convolution's groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantize_cli.fixed_point import Array
from quantize_cli.parallel import spans

_DAMPING = 0.003  # of the mean variance
_DAMPING_PER_COLUMN = 1.0  # times columns / samples: few samples leave directions that only seem unused
PANEL = 32
_SWEEPS = 2


@dataclass(frozen=True)
class Rounded:
    weights: Array  # [problems, columns, rows]
    errors: Array  # [problems, rows]


class Curvature:
    """The damped and factored covariance of a layer's input columns, the strongest last."""

    def __init__(self, centred: Array) -> None:
        problems, columns, samples = centred.shape
        covariance = centred @ centred.mT / samples
        variances = covariance.diagonal(axis1=1, axis2=2)
        self._order = variances.argsort(axis=1, kind="stable")
        self._problem = np.arange(problems)[:, None]
        ordered = covariance[self._problem[:, :, None], self._order[:, :, None], self._order[:, None, :]].astype(float)
        # A problem whose input never varies borrows the others' scale, and is then rounded to nearest.
        scale = variances.mean(axis=1, keepdims=True) + (1e-6 * float(variances.mean()) or 1.0)
        diagonal = np.arange(columns)
        ordered[:, diagonal, diagonal] += (_DAMPING + _DAMPING_PER_COLUMN * columns / samples) * scale
        self._matrix = ordered.astype(np.float32)
        self.factor = np.linalg.cholesky(ordered).astype(np.float32)

    def round(self, weights: Array, quantize: Callable[[Array], Array], correlation: Array | None = None) -> Rounded:
        """`correlation` is that of the input columns with what the unrounded weights miss of the wanted output."""
        factor, start = self.factor, self.ordered(weights)
        pivots = factor.diagonal(axis1=1, axis2=2)[:, :, None]
        misses = np.zeros_like(start) if correlation is None else self.misses(correlation)
        unrounded, rounded, changes = np.empty((3, *start.shape), np.float32)
        for panel in reversed(spans(start.shape[1], PANEL)):
            done = slice(panel.stop, None)
            misses[:, panel] -= factor[:, done, panel].mT @ changes[:, done]
            for k in reversed(range(panel.start, panel.stop)):
                later = slice(k + 1, panel.stop)
                miss = misses[:, k] - (factor[:, None, later, k] @ changes[:, later])[:, 0]
                unrounded[:, k] = start[:, k] + miss / pivots[:, k]
                rounded[:, k] = quantize(unrounded[:, k])
                changes[:, k] = rounded[:, k] - start[:, k]
        return Rounded(self.unordered(rounded), np.square((rounded - unrounded) * pivots).sum(axis=1))

    def polish(self, weights: Array, rounded: Array, quantize: Callable[[Array], Array], correlation: Array) -> Array:
        """Revisit each column with all the others rounded. It gives values that round to the better weights."""
        matrix = self._matrix
        pivots = matrix.diagonal(axis1=1, axis2=2)[:, :, None]
        start, rounded, correlation = map(self.ordered, (weights, rounded, correlation))
        changes, unrounded = rounded - start, np.empty_like(start)
        for panel in spans(start.shape[1], PANEL)[::-1] * _SWEEPS:
            slopes = correlation[:, panel] - matrix[:, panel] @ changes
            for k in reversed(range(panel.start, panel.stop)):
                unrounded[:, k] = rounded[:, k] + slopes[:, k - panel.start] / pivots[:, k]
                move = quantize(unrounded[:, k]) - rounded[:, k]
                rounded[:, k] += move
                slopes -= matrix[:, panel, k, None] * move[:, None]
            changes[:, panel] = rounded[:, panel] - start[:, panel]
        return self.unordered(unrounded)

    def times(self, changes: Array) -> Array:
        return self.unordered(self._matrix @ self.ordered(changes))

    def ordered(self, by_column: Array) -> Array:
        return by_column[self._problem, self._order]

    def unordered(self, ordered: Array) -> Array:
        return ordered[self._problem, self._order.argsort(axis=1)]

    def misses(self, correlation: Array) -> Array:
        """z, which solves L z = the ordered correlation. It goes a panel at a time: numpy has no triangular solver."""
        factor, right, result = self.factor, self.ordered(correlation), np.empty(correlation.shape, np.float32)
        for panel, inverse in self._inverse_panels:
            result[:, panel] = inverse @ (right[:, panel] - factor[:, panel, : panel.start] @ result[:, : panel.start])
        return result

    @cached_property
    def _inverse_panels(self) -> list[tuple[slice, Array]]:
        return [(panel, np.linalg.inv(self.factor[:, panel, panel])) for panel in spans(self.factor.shape[1], PANEL)]
