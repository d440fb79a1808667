"""The arithmetic of model.onnx and the columns of table.csv, from `quantize run`."""

from pathlib import Path

import numpy as np
import onnx
import oracle
import pytest
import yaml
from oracle import Fixed, Format, Window
from support import Net, quantize, read_table, run_onnx, stored_params
from twin import LEVELS

pytestmark = pytest.mark.usefixtures("folder")

ROUNDING_ONLY = {"method": "weighted_loss"}
WHOLE = {"bw": 8, "fl": 0, "signed": True}


def export(net, x, status=0, **config):
    """The exported model's first output for its calibration data, which no optimisation level may change."""
    x = np.asarray(x, np.float32)
    net.save("net.onnx")
    np.savez("data.npz", x=x)
    Path("task.yaml").write_text(yaml.safe_dump({"data": {"calibration": "data.npz"}, **config}))
    result = quantize("run net.onnx -c task.yaml -o out", status)
    if status:
        return result
    onnx.checker.check_model("out/model.onnx", full_check=True)
    outputs = [run_onnx("out/model.onnx", x, level=level)[0] for level in LEVELS]
    assert len({output.tobytes() for output in outputs}) == 1
    return outputs[0]


def format_of(layer, role):
    row = read_table("out")[layer, role]
    return Format(int(row["bw"]), int(row["fl"]), row["signed"] == "true")


def exported_params(layer):
    """A layer's weight and bias, from the integers that model.onnx stores."""
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load("out/model.onnx").graph.initializer}
    assert stored[f"{layer}/weight"].dtype.kind == stored[f"{layer}/bias"].dtype.kind == "i"
    weight, bias = (Fixed(stored[f"{layer}/{r}"].astype(object), format_of(layer, r)) for r in ("weight", "bias"))
    return weight, bias.values.ravel()


def linear(op_type, weight, bias=None, name="layer"):
    """A Gemm, or the Conv that computes the same."""
    weight = np.asarray(weight, np.float32)
    net, biases = Net(weight.shape[1:]), [] if bias is None else [np.float32(bias)]
    if op_type == "Gemm":
        net.op("Gemm", net.x, weight, *biases, name=name, transB=1)
    else:
        net.op("Flatten", net.op("Conv", net.op("Unsqueeze", net.x, [2]), weight[..., None], *biases, name=name))
    return net


@pytest.mark.parametrize(
    ("mode", "ties", "averages", "ap_mode"),
    [
        ("half_even", [-2, -2, 2, 2], [1, 0, -1, 0, 0, -1], ",AP_RND_CONV,AP_SAT"),
        ("half_up", [-2, -1, 2, 3], [1, 1, -1, 0, 0, -1], ",AP_RND,AP_SAT"),
        ("floor", [-3, -2, 1, 2], [0, 0, -1, -1, 0, -1], ",AP_TRN,AP_SAT"),
        ("half_away", [-3, -2, 2, 3], [1, 1, -1, -1, 0, -1], ",AP_RND_INF,AP_SAT"),
        (0.25, [-3, -2, 1, 2], [1, 0, -1, -1, 0, -1], ""),
    ],
)
def test_rounding_of_ties_and_averages(mode, ties, averages, ap_mode):
    config = {"target": {"rounding": mode}, "inputs": {"x": WHOLE}, "search": ROUNDING_ONLY}
    y = export(linear("Gemm", [[0.5]]), [[-5], [-3], [3], [5]], layers={"layer": {"output": WHOLE}}, **config)
    assert y.ravel().tolist() == ties
    assert read_table("out")["layer", "output"]["ap_fixed"] == f"ap_fixed<8,8{ap_mode}>"

    net = Net((1, 3, 3))
    pools = [net.op("AveragePool", net.x, kernel_shape=[k, k], strides=[2, 2], name=f"pool{k}") for k in (2, 3)]
    net.op("Concat", *pools, axis=1)
    x = np.array([[1, 1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 1, 1, 0, 0]]).reshape(2, 1, 3, 3)
    y = export(net, np.concatenate([x, -x]), layers={"*": {"output": WHOLE}}, **config).reshape(4, 2)
    assert [*y[:, 0], y[0, 1], y[3, 1]] == averages  # 3/4, 2/4, -3/4, -2/4, 4/9, -5/9


def test_the_float_below_a_half_rounds_down():
    config = {"target": {"rounding": "half_up"}, "inputs": {"x": WHOLE}, "search": ROUNDING_ONLY}
    y = export(linear("Gemm", [[1]]), [[0.49999997], [0.5]], layers={"layer": {"output": WHOLE}}, **config)
    assert y.tolist() == [[0], [1]]


@pytest.mark.parametrize(("op_type", "other", "cap"), [("Conv", 1e-9, None), ("Gemm", 1e-9, 32), ("Conv", 0.5, 32)])
def test_tiny_weights_with_a_large_bias(op_type, other, cap):
    x, weight = np.random.default_rng(0).uniform(-1, 1, (32, 2)), np.array([[1e-9, -2e-9], [other, other]])
    y = export(linear(op_type, weight, [3, 3]), x, target={"accumulator_bits": cap})
    np.testing.assert_allclose(y, x @ weight.T + 3, atol=0.03)
    assert format_of("layer", "bias").bw <= format_of("layer", "accumulator").bw <= (cap or 53)


def test_large_inputs_with_a_small_bias():
    x, weight = np.random.default_rng(0).uniform(90, 110, (32, 2)), np.array([[0.5, 0.49], [0.51, -0.5]])
    np.testing.assert_allclose(export(linear("Conv", weight, [0.01, 0.01]), x), x @ weight.T + 0.01, atol=1.5)
    assert format_of("layer", "bias").fl == format_of("x", "input").fl + format_of("layer", "weight").fl


def test_global_average_near_full_scale():
    net = Net((2, 8, 8))
    net.op("GlobalAveragePool", net.x, name="mean")
    x = np.random.default_rng(0).integers(253, 256, (4, 2, 8, 8))
    pins = {"inputs": {"x": {"fl": 0}}, "layers": {"mean": {"output": {"fl": 8}}}}
    np.testing.assert_array_equal(export(net, x, **pins), x.mean(axis=(2, 3), keepdims=True))
    row = read_table("out")["mean", "accumulator"]
    assert (row["bw"], row["fl"], float(row["max"])) == ("23", "8", 255 * 64 + 32 / 256)


@pytest.mark.parametrize("op_type", ["Conv", "Gemm"])
def test_pairs_of_products_do_not_saturate(op_type):
    """8-bit kernels of some CPUs add each pair in 16 bits. The output's step is 2, so the sum is even."""
    pins = {"inputs": {"x": {"fl": 0}}, "layers": {"layer": {"weight": {"fl": 0}, "output": {"fl": -1}}}}
    assert export(linear(op_type, [[-127, -127]]), [[255, 255]], search=ROUNDING_ONLY, **pins).item() == -64770


def test_five_bit_weights_keep_their_integers():
    pins = {"layers": {"layer": {"weight": {"bw": 5, "fl": 0}}}}
    y = export(linear("Gemm", [[-15, -1, 0, 15]]), np.eye(4), search=ROUNDING_ONLY, **pins)
    assert y.T.tolist() == exported_params("layer")[0].codes.tolist() == [[-15, -1, 0, 15]]
    assert stored_params("out/stages/fixed.onnx", "layer")[0].tolist() == [[-15, -1, 0, 15]]


@pytest.mark.parametrize("mode", ["half_even", 0.3])
def test_mixed_widths_match_the_oracle_in_the_formats_of_the_table(mode):
    """One channel in and five out, on a map that is not square; a 16-bit depthwise layer; Flatten and Gemm."""
    net = Net((1, 4, 5))
    y = net.op("Relu", net.conv(net.x, 5, 1, 2, 2, name="first"))
    y = net.conv(net.conv(y, 5, 1, 2, 2, name="depthwise", group=5), 5, 5, 1, 1, name="pointwise")
    net.dense(net.op("Flatten", y), 3, 30, name="fc")
    x, wide = net.normal(8, 1, 4, 5), {"weight": {"bw": 16}, "output": {"bw": 16}}
    found = export(net, x, layers={"depthwise": wide}, target={"rounding": mode})
    assert [format_of(name, "output").bw for name in ("first", "depthwise", "pointwise")] == [8, 16, 8]

    y = oracle.store(x, format_of("x", "input"), mode)
    for name, kernel, groups, low in [("first", 2, 1, 0), ("depthwise", 2, 5, -np.inf), ("pointwise", 1, 1, -np.inf)]:
        exact = oracle.conv(y, *exported_params(name), Window([kernel] * 2, [1, 1], [1, 1], [0] * 4), groups)
        y = oracle.store(exact.values, format_of(name, "output"), mode, (low, np.inf))
    exact = oracle.dense(y._replace(codes=y.codes.reshape(8, -1)), *exported_params("fc"))
    np.testing.assert_array_equal(found, oracle.store(exact.values, format_of("fc", "output"), mode).floats())


def test_table_columns_and_the_accumulator_cap():
    net, x = linear("Gemm", [[1, -0.5]], [0.75], name="=1+1"), [[0, 1], [2, 0]]
    layer = {"weight": {"bw": 4, "fl": 2}, "output": {"bw": 9, "fl": -1, "signed": True}}
    config = {"inputs": {"x": {"bw": 8, "fl": 10}}, "layers": {"*": layer}, "search": ROUNDING_ONLY}
    export(net, x, target={"accumulator_bits": 15}, **config)
    assert Path("out/table.csv").read_text().splitlines() == [
        "layer,op,role,bw,fl,signed,min,max,ap_fixed,c_type,count",
        'x,Input,input,8,10,false,0.0,0.2490234375,"ap_ufixed<8,-2,AP_RND_CONV,AP_SAT>",uint8_t,2',
        """'=1+1,Gemm,weight,4,2,true,-1.75,1.75,"ap_fixed<4,2>",int8_t,2""",
        """'=1+1,Gemm,bias,13,12,true,0.75,0.75,"ap_fixed<13,1>",int32_t,1""",
        """'=1+1,Gemm,accumulator,14,12,true,-0.12451171875,1.9990234375,"ap_fixed<14,2>",int32_t,1""",
        """'=1+1,Gemm,output,9,-1,true,-512.0,510.0,"ap_fixed<9,10,AP_RND_CONV,AP_SAT>",int16_t,1""",
    ]
    assert "needs 14 bits, but the limit is 13" in export(net, x, 1, target={"accumulator_bits": 13}, **config).output
