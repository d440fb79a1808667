"""The error of each activation: rounding noise, which finer steps lower, plus saturation, which they raise.

Histograms of all samples say how much there is of each. Gradients say how much each matters.
"""

from collections.abc import Mapping

import numpy as np

from quantize_cli.calibration.curve import FINENESS, Curve, on_grid
from quantize_cli.calibration.exact_search import configured_loss
from quantize_cli.calibration.headroom import HARMLESS_NOISE, WIDEST_CLIPPED, headrooms
from quantize_cli.calibration.histograms import Histogram
from quantize_cli.calibration.sensitivity import Response, responses
from quantize_cli.calibration.signs import find_signs
from quantize_cli.config.plan import Plan
from quantize_cli.data.dataset import Dataset
from quantize_cli.fixed_point import Array, Format
from quantize_cli.graph.core import Graph

_SHORTLIST = range(-1, 2)  # around the FL with the least weighted loss
_BORROWED = 0.02  # the weight that the next narrower range's evidence has where few values saturate
_TAIL_VALUES, _MOST_OVERSHOOT = 16, 0.15
_CAUTION = 4  # a harm that rests on one sample is mostly too low, and counts this many times more


def activation_curves(graph: Graph, plan: Plan, data: Dataset, histograms: Mapping[str, Histogram]) -> dict[str, Curve]:
    """For the formats whose FL is open to choice."""
    loss, shortlists = configured_loss(plan.config.search), {}
    for name, signed in find_signs(graph, plan, histograms).items():
        bw = plan.outputs[name].bw
        if plan.outputs[name].fl is None and bw <= WIDEST_CLIPPED and histograms[name].peak:
            fl = histograms[name].least_loss_fl(loss, bw, signed)
            shortlists[name] = [Format(bw, fl + offset, signed) for offset in _SHORTLIST]
    wide = headrooms(graph, plan, histograms)
    wide = {name: room for name, room in wide.items() if room.is_negotiable and plan.outputs[name].fl is None}
    measured = responses(graph, data, shortlists | {name: [] for name in wide}, plan.config.seed)
    if sum(measured[name].noise_gain * room.roomy.step**2 / 12 for name, room in wide.items()) < HARMLESS_NOISE:
        wide = {}
    return {
        **{name: _curve(histograms[name], formats, measured[name], len(data)) for name, formats in shortlists.items()},
        **{name: room.curve(measured[name].noise_gain, len(data)) for name, room in wide.items()},
    }


def _curve(histogram: Histogram, formats: list[Format], response: Response, samples: int) -> Curve:
    # The output error per unit of saturated energy, from the narrowest range to the widest.
    harms = [response.noise_gain / max(histogram.counts.sum() / samples, 1)]
    evidence = 1e-30
    for error, energy in zip(response.saturation_errors[::-1], response.saturation_energies[::-1], strict=True):
        harms.append((error + evidence * harms[-1]) / (energy + evidence))
        evidence = _BORROWED * (energy + evidence)
    first = formats[0]
    fls = first.fl + np.arange((len(formats) - 1) * FINENESS + 1) / FINENESS
    cautious = harms[:0:-1] * (1 + _CAUTION / np.maximum(response.witnesses, 1))
    harm = np.interp(fls, [held.fl for held in formats], cautious)

    unseen = [sign * _next_peak(sign * histogram.values, histogram.counts) for sign in (-1, 1)]
    x = np.append(histogram.values, np.array(unseen, np.float32))
    counts = np.append(histogram.counts, np.not_equal(unseen, 0))
    steps = np.exp2(-fls[:, None], dtype=np.float32)
    inside = np.clip(x, first.low * steps, first.high * steps)
    noise = (
        np.square(on_grid(inside, 1 / steps, first.low, first.high) - inside, dtype=float)
        @ counts
        / max(counts.sum(), 1)
    )
    return Curve(first.fl, response.noise_gain * noise + harm * (np.square(inside - x, dtype=float) @ counts) / samples)


def _next_peak(values: Array, counts: Array) -> float:
    """What as many new samples might bring. Where the largest values crowd together, they have met a bound."""
    order = np.argsort(-values)
    tail = values[order[: counts[order].cumsum().searchsorted(_TAIL_VALUES) + 1]]
    peak, edge = tail[0], tail[-1]
    return float(peak + min(peak - edge, _MOST_OVERSHOOT * peak)) if peak > 0 else 0.0
