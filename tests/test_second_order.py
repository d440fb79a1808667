"""Rounding that makes up for its own errors, against exhaustive search and closed forms."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Net, converted

from quantize_cli.calibration import layer_rounding, refit
from quantize_cli.calibration.beam import beam_round
from quantize_cli.calibration.second_order import Curvature


def ternary(values):
    return np.clip(np.rint(values), -1, 1)


def correlated(seed, problems, columns, rows):
    random = np.random.default_rng(seed)
    x = random.standard_normal((problems, columns, 4000)).cumsum(axis=1).astype(np.float32)
    return x, random.uniform(-1.5, 1.5, (problems, columns, rows)).astype(np.float32)


def errors(x, changes):
    return np.einsum("...kr,kl,...lr->...r", changes, x @ x.T / x.shape[1], changes)


def least_errors(x, weights, codes):
    return errors(x, np.array(list(itertools.product(codes, repeat=len(x))))[:, :, None] - weights).min(axis=0)


def test_second_order_rounding_comes_close_to_the_best_codes():
    x, weights = correlated(0, 1, 5, 200)
    curvature, best = Curvature(x), least_errors(x[0], weights[0], range(-2, 3)).mean()
    rounded = curvature.round(weights, np.rint).weights
    polished = np.rint(curvature.polish(weights, rounded, np.rint, np.zeros_like(weights)))
    after, before, nearest = (errors(x[0], (q - weights)[0]).mean() for q in (polished, rounded, np.rint(weights)))
    assert after <= before < 1.1 * best < nearest / 2


def test_a_beam_finds_the_best_codes_where_the_nearest_level_misleads():
    x, weights = correlated(0, 2, 7, 100)
    curvature = Curvature(x)
    searched = beam_round(curvature, weights, ternary, np.zeros_like(weights), 1, 64)
    greedy = curvature.round(weights, ternary).weights
    for own, start, *results in zip(x, weights, searched, greedy, strict=True):
        found, plain = (errors(own, codes - start).mean() for codes in results)
        assert found < 1.01 * least_errors(own, start, range(-1, 2)).mean() < plain / 1.05


@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 80), st.integers(1, 5))
def test_a_beam_of_one_rounds_as_without_a_beam(seed, problems, columns, rows):
    x, weights = correlated(seed, problems, columns, rows)
    curvature, correlation = Curvature(x), x @ x[:, :1].mT * weights / 40000
    expected = curvature.round(weights, ternary, correlation).weights
    np.testing.assert_array_equal(beam_round(curvature, weights, ternary, correlation, 1, 1), expected)


def test_a_beam_keeps_track_of_its_solutions_from_panel_to_panel():
    x, weights = correlated(0, 1, 100, 50)
    curvature = Curvature(x)
    changes = [beam_round(curvature, weights, np.rint, 0 * weights, 1, width) - weights for width in (1, 4, 32)]
    narrow, middle, wide = ((change * curvature.times(change)).sum() for change in changes)
    assert wide < middle < narrow


@pytest.mark.parametrize("per_channel", ["false", "true"])
def test_rows_cancel_each_others_errors_where_few_outputs_read_them(folder, monkeypatch, per_channel):
    net = Net([200])
    net.dense(net.dense(net.x, 48, 200, name="wide"), 3, 48)
    x = net.normal(1024, 200)
    options = f"--set layers.wide.weight.bw=3 --set weights.per_channel={per_channel}"
    coupled = converted(net, x, options)
    monkeypatch.setattr(refit, "couplings", lambda *_: {})
    assert coupled > converted(net, x, options) + 2


@pytest.mark.parametrize(("signal", "kept"), [(0, (0, 0.3)), (1, (0.95, 1))])
def test_a_refit_follows_what_the_inputs_explain_and_not_chance(signal, kept):
    random = np.random.default_rng(0)
    x, noise = random.standard_normal((2, 1, 40, 400), np.float32)
    misses = signal * x + noise
    trusted = layer_rounding._trusted_correlation(Curvature(x), x, misses)
    assert kept[0] <= np.linalg.norm(trusted) / np.linalg.norm(x @ misses.mT / 400) <= kept[1]
