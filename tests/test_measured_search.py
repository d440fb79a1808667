"""The default, training-free path."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Net, converted, quantize, read_table, read_yaml, run_onnx, sqnr, stored_params

from quantize_cli.calibration import activation_curves, frontier
from quantize_cli.calibration.channels import FIXED, find_channels
from quantize_cli.calibration.histograms import Histogram
from quantize_cli.calibration.sensitivity import Response
from quantize_cli.fixed_point import Format
from quantize_cli.graph.writer import write_model
from quantize_cli.importer.importing import import_model
from quantize_cli.rewrites import fold

PADDED = {"pads": [1, 1, 1, 1]}
STEPS = {
    "conv": lambda net, x: net.conv(x, 4, 4, 3, 3, **PADDED),
    "grouped": lambda net, x: net.conv(x, 4, 2, 1, 1, group=2),
    "depthwise": lambda net, x: net.conv(x, 4, 1, 3, 3, group=4, **PADDED),
    "dense": lambda net, x: net.op("MatMul", x, net.normal(4, 4, scale=0.5)),
    "relu": lambda net, x: net.op("Relu", x),
    "clip": lambda net, x: net.op("Clip", x, np.float32(-0.25), np.float32(0.5)),
    "tanh": lambda net, x: net.op("Tanh", x),
    "swish": lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),
    "gate": lambda net, x: net.op("Mul", net.op("Sigmoid", net.op("GlobalAveragePool", x)), x),
    "max": lambda net, x: net.op("MaxPool", x, kernel_shape=[3, 3], **PADDED),
    "average": lambda net, x: net.op("AveragePool", x, kernel_shape=[3, 3], **PADDED),
    "residual": lambda net, x: net.op("Add", x, net.conv(x, 4, 4, 1, 1)),
    "broadcast": lambda net, x: net.op("Sub", x, net.conv(x, 1, 4, 1, 1)),
    "concat": lambda net, x: net.op("Concat", net.conv(x, 2, 4, 1, 1), net.op("Slice", x, [1], [3], [1]), axis=1),
    "zeros": lambda net, x: net.op("Pad", net.conv(x, 2, 4, 1, 1), [0, 1, 0, 0, 0, 1, 0, 0]),
    "border": lambda net, x: net.op("Pad", net.conv(x, 4, 4, 2, 2), [0, 0, 1, 0, 0, 0, 0, 1], np.float32(0.5)),
    "transpose": lambda net, x: net.op("Transpose", x, perm=[0, 2, 1, 3]),
}
chains = st.lists(st.sampled_from(sorted(STEPS)), max_size=6)


def chain(steps):
    net = Net([4, 4, 4])
    x = net.conv(net.x, 4, 4, 1, 1, name="first")
    for step in steps:
        x = STEPS[step](net, x)
    net.dense(net.op("Flatten", x), 5, 64, name="last")
    return net


def smooth(net, count, *shape):
    """Neighbouring values are alike, as in real data."""
    return net.normal(count, *shape).cumsum(axis=-1).cumsum(axis=1) / 3


@given(chains)
def test_any_factors_keep_the_float_function(steps):
    net = chain(steps)
    graph, x = fold(import_model(net.model())), net.normal(8, 4, 4, 4)
    channels = find_channels(graph, set(), set())
    factors = net.random.uniform(0.25, 4, len(channels.groups))
    factors[FIXED] = 1
    assert sqnr(run_onnx(net.model(), x)[0], run_onnx(write_model(channels.rescaled(graph, factors)), x)[0]) > 90


@pytest.mark.parametrize("step", sorted(STEPS))
def test_every_kind_of_layer_goes_through(folder, step):
    net = chain(["relu", step, "conv", step])
    assert converted(net, smooth(net, 256, 4, 4, 4)) > 24


@pytest.mark.parametrize("options", ["", "-c preset:w4a8", "--set target.rounding=floor"])
def test_the_default_has_under_half_the_error_of_plain_rounding(folder, options):
    net = chain(["relu", "conv", "relu", "residual", "relu", "average"])
    x = smooth(net, 512, 4, 4, 4)
    assert converted(net, x, options) > converted(net, x, f"{options} --set search.method=weighted_loss") + 3


@pytest.mark.parametrize("samples", [1, 7, 8, 20])
def test_few_samples_do_not_make_the_refit_overfit(folder, samples):
    net = Net([200])
    net.dense(net.x, 16, 200)
    x, options = np.sign(net.normal(512, 200)), "-c preset:w4a8"
    plain = converted(net, x, f"{options} --set search.method=weighted_loss")
    assert converted(net, x, options, slice(samples)) > plain - 0.5


@pytest.mark.parametrize(("draw", "fl"), [("uniform", 7), ("normal", 6)])
def test_a_tail_gets_room_past_its_peak_and_a_bound_does_not(draw, fl):
    x = getattr(np.random.default_rng(0), draw)(size=(256, 16)).astype(np.float32)
    x -= x.mean()
    histogram, no_saturation = Histogram.of(x * (0.99 / np.abs(x).max())), Response(1.0, *np.zeros((3, 3)))
    formats = [Format(8, option, True) for option in (6, 7, 8)]
    assert activation_curves._curve(histogram, formats, no_saturation, len(x)).best()[0] == fl


def test_channels_with_very_different_gains_both_survive(folder):
    net, gains = Net([2, 6, 6]), np.float32([1, 1 / 256])
    x = net.op("Conv", net.x, net.normal(2, 1, 3, 3) * gains[:, None, None, None], group=2)
    net.op("Conv", net.op("Relu", x), net.normal(3, 2, 1, 1) / gains[:, None, None])
    assert converted(net, net.normal(256, 2, 6, 6)) > 30


def test_pinned_tensors_keep_their_values(folder):
    net = chain(["relu", "conv"])
    converted(net, smooth(net, 256, 4, 4, 4), "--set layers.first.output.fl=4")
    np.testing.assert_array_equal(*(stored_params(path, "first")[0] for path in ("net.onnx", "out/stages/levels.onnx")))


@pytest.mark.parametrize("dead", ["weight", "bias", "relu", "data"])
def test_tensors_of_zeros_get_valid_formats(folder, dead):
    net = Net([4])
    weight, bias = net.normal(6, 4) * (dead != "weight"), net.normal(6) * (dead != "bias") - 100 * (dead == "relu")
    net.dense(net.op("Relu", net.op("Gemm", net.x, weight, bias, transB=1)), 3, 6)
    assert converted(net, net.normal(256, 4) * (dead != "data")) > 30


def test_wide_formats_leave_room_for_unseen_values(folder):
    net = chain(["relu", "conv"])
    x = net.normal(256, 4, 4, 4)
    x[128:] *= 3
    assert converted(net, x, "-c preset:int16") > 60


@pytest.mark.parametrize("options", ["", "--set weights.per_channel=true", "--set search.method=weighted_loss"])
def test_accumulators_stay_within_the_cap(folder, options):
    net = chain(["relu", "conv", "relu", "residual", "average"])
    assert converted(net, smooth(net, 256, 4, 4, 4), f"--set target.accumulator_bits=16 {options}") > 8
    assert max(int(row["bw"]) for (_, role), row in read_table("out").items() if role == "accumulator") == 16


def test_samples_brought_in_late_give_as_good_a_fit(folder, monkeypatch):
    net = chain(["relu", "residual", "relu", "conv"])
    x = smooth(net, 512, 4, 4, 4)
    roomy = converted(net, x, "-c preset:w4a8")
    monkeypatch.setattr(frontier, "_LIVE_BYTES", 128 * 8 * 128)
    assert converted(net, x, "-c preset:w4a8") == pytest.approx(roomy, abs=1.5)


def test_memory_does_not_grow_with_the_samples(folder):
    net = Net([1, 8, 8])
    net.dense(net.op("Flatten", net.op("GlobalAveragePool", net.conv(net.x, 256, 1, 1, 1))), 2, 256)
    net.save("net.onnx")
    peaks = []
    for count in (1024, 4096):
        np.savez("data.npz", x=net.normal(count, 1, 8, 8))
        tracemalloc.start()
        quantize("search-fl net.onnx --data data.npz --threads 1 -o fixed.onnx")  # several peak together by chance
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize("rounding", ["half_even", "half_away", "floor", "0.3"])
@pytest.mark.parametrize("options", ["", "--set search.method=weighted_loss", "--set qat.epochs=1"])
def test_each_channel_can_have_its_own_fl(folder, rounding, options):
    net, sizes = Net([3, 12]), np.float32([4, 1, 1 / 8, 1 / 32])
    net.op("Conv", net.x, net.normal(4, 3, 1) * sizes[:, None, None], sizes, name="conv")
    x = net.normal(256, 3, 12)
    settings = f"--set weights.per_channel=true --set target.rounding={rounding} --set activations.output_bits=11"
    converted(net, x, f"{settings} --set data.train=data.npz --set weights.bits=6 {options}")
    table, (weight, bias) = read_yaml("out/model.yaml")["table"], stored_params("out/stages/fixed.onnx", "conv")
    fls, output = table["layers"]["conv"]["weight"]["fl"], table["layers"]["conv"]["output"]
    assert read_table("out")["conv", "weight"]["fl"] == " ".join(map(str, fls))
    codes = weight[:, :, 0] * 2.0 ** np.c_[fls]
    assert set(codes.ravel()) <= set(range(-31, 32))
    assert (np.abs(codes).max(axis=1) >= 7).all()

    rounders = {"half_even": np.rint, "half_away": lambda v: np.trunc(v + np.copysign(0.5, v)), "floor": np.floor}
    to_integer, input_fl = rounders.get(rounding, lambda v: np.floor(v + 0.3)), table["inputs"]["x"]["fl"]
    sum_fls = np.c_[fls] + input_fl
    sums = codes @ to_integer(x * 2.0**input_fl).clip(-128, 127) + np.rint(bias[:, None] * 2.0**sum_fls)
    expected = to_integer(sums * 2.0 ** (output["fl"] - sum_fls)).clip(-1024, 1023) / 2.0 ** output["fl"]
    np.testing.assert_array_equal(run_onnx("out/model.onnx", x)[0], expected)
