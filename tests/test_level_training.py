"""Each claim of the patent on training onto levels, as docs/methods.md lists them."""

import numpy as np
import onnx
import pytest
from support import Net, quantize, read_table, read_yaml, run_onnx, sqnr, stored_params

from quantize_cli.config.schema import Qat
from quantize_cli.fixed_point import Format, Levels
from quantize_cli.importer.importing import import_model
from quantize_cli.training.level_descent import HybridDescent, PenaltyDescent

PLAIN = {"optimizer": "sgd", "momentum": 0, "schedule": "constant", "learning_rate": 0.1}
TERNARY = Levels(Format(2, 1, True))  # -0.5, 0, 0.5


def descent(*weights, kind=PenaltyDescent, **settings):
    """Over a chain of dense layers. Its vector holds each layer's weights, then its bias."""
    net = Net([len(weights[0][0])])
    x = net.x
    for index, weight in enumerate(weights):
        x = net.op("Gemm", x, np.float32(weight), np.zeros(len(weight)), name=f"fc{index}", transB=1)
    graph = import_model(net.model()).assign("levels", {f"fc{index}": TERNARY for index in range(len(weights))})
    return kind(graph, Qat(**PLAIN | settings))


def test_the_cost_is_the_loss_plus_each_layers_mean_squared_distance_from_its_levels():
    first, second = np.array([[0.1, -0.4, 0.3], [0.45, -0.2, 0.05]]), np.array([[-0.1, 0.35]])
    trainer = descent(first, second, penalty_weight=(3, 3), task_weight=(0.5, 0.5))
    task_gradient = np.linspace(-1, 1, 11, dtype=np.float32)

    def cost(vector):
        distances = [np.abs(w[:, None] - [-0.5, 0, 0.5]).min(axis=1) / 0.5 for w in (vector[:6], vector[8:10])]
        return 0.5 * task_gradient @ vector + 3 * sum(np.square(layer).mean() for layer in distances)

    expected = [(cost(trainer.vector + nudge) - cost(trainer.vector - nudge)) / 2e-4 for nudge in 1e-4 * np.eye(11)]
    np.testing.assert_allclose(trainer.cost_gradient(task_gradient, 0.3), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [PenaltyDescent, HybridDescent])
def test_without_a_task_the_weights_settle_on_their_levels(kind):
    trainer = descent([[0.1, -0.4, 0.3]], kind=kind, penalty_weight=(3, 3))
    for _ in range(200):
        trainer.step(np.zeros(4, np.float32), 0.5)
    np.testing.assert_allclose(trainer.vector[:3], [0, -0.5, 0.5], atol=1e-3)


@pytest.mark.parametrize("kind", [PenaltyDescent, HybridDescent])
@pytest.mark.parametrize("clips", [True, False])
def test_a_weight_that_a_step_takes_beyond_the_levels_is_set_to_the_last_one(kind, clips):
    trainer = descent([[0.4, -0.4]], kind=kind, clip_weights=clips)
    trainer.step(np.float32([-100, 100, -100]), 0)
    assert (trainer.vector[:2].tolist() == [0.5, -0.5]) == clips
    assert trainer.vector[2] > 0.5, "a bias has no levels"


@pytest.mark.parametrize("kind", [PenaltyDescent, HybridDescent])
@pytest.mark.parametrize("clips", [True, False])
def test_only_the_outward_gradient_of_a_weight_on_the_last_level_is_zeroed(kind, clips):
    trainer = descent([[0.5, 0.5, -0.5, -0.5, 0]], kind=kind, clip_weights=False, clip_gradients=clips)
    before = trainer.vector.copy()
    trainer.step(np.float32([-1, 1, 1, -1, 1, 0]), 0)
    assert np.sign(trainer.vector - before)[:5].tolist() == ([0, -1, 0, 1, -1] if clips else [1, -1, -1, 1, -1])


def test_the_tasks_weight_falls_and_the_penaltys_rises():
    trainer, on_bias = descent([[0.1]]), np.float32([0, 1])
    penalty, task = np.array([trainer.cost_gradient(on_bias, progress) for progress in np.linspace(0, 1, 5)]).T
    assert (np.diff(task) < 0).all()
    assert (np.diff(penalty) > 0).all()


def test_only_the_hybrid_method_rounds_weights_in_the_forward_pass():
    assert descent([[0.3]]).in_forward_pass()[0] == pytest.approx(0.3)
    assert descent([[0.3]], kind=HybridDescent).in_forward_pass()[0] == 0.5


def test_the_bias_keeps_the_mean_sum_when_a_weight_changes_level():
    graph, mean = descent([[0.2, 0.5], [0, -0.2]]).parameters.graph, np.float32([3, 1])
    trainer = HybridDescent(graph, Qat(**PLAIN), {"fc0": mean.reshape(1, 2, 1)})
    before = trainer.in_forward_pass().copy()
    trainer.step(np.float32([-100, 0, 0, 100, 0, 0]), 0)
    for after in (trainer.in_forward_pass(), trainer.result()):
        assert after[:4].tolist() == [0.5, 0.5, 0, -0.5]
        np.testing.assert_allclose(*(vector[:4].reshape(2, 2) @ mean + vector[4:] for vector in (before, after)))


def test_a_gradient_that_only_asks_for_another_mean_moves_the_bias_alone():
    graph, mean = descent([[0, 0]]).parameters.graph, np.float32([3, 1])
    trainer = HybridDescent(graph, Qat(**PLAIN), {"fc0": mean.reshape(1, 2, 1)})
    trainer.step(np.float32([*mean, 1]), 0)
    assert np.sign(trainer.vector).tolist() == [0, 0, -1]


@pytest.fixture
def trained(folder):
    """A float classifier with BatchNormalization, and its data."""
    net = Net([2, 4, 4])
    normalised = net.op(
        "BatchNormalization",
        net.conv(net.x, 8, 2, 3, 3, name="conv"),
        *(np.linspace(0.5, 3, 8), np.zeros(8), np.zeros(8), np.ones(8)),
    )
    net.dense(net.op("Flatten", net.op("Relu", normalised)), 3, 32, name="fc")
    net.save("net.onnx")
    x = net.normal(1024, 2, 4, 4)
    np.savez("train.npz", x=x, y=x[:, 0, :3].mean(axis=2).argmax(axis=1))
    np.savez("unlabelled.npz", x=x)
    quantize("pretrain net.onnx --data train.npz --set pretrain.learning_rate=0.02 -o float.onnx")
    return x


def top1(path, x):
    return (run_onnx(path, x)[0].argmax(axis=1) == np.load("train.npz")["y"]).mean()


def test_levels_follow_the_pretrained_weights(folder):
    for name, size in (("small", 2**-6), ("large", 4)):
        net = Net([4])
        net.op("Gemm", net.x, size * np.float32([[1, -1, 0.1, 0.9]]), name="fc", transB=1)
        net.save(f"{name}.onnx")
        quantize(f"derive-levels {name}.onnx -c preset:ternary -o {name}-levels.onnx")
        entry = read_yaml(f"{name}-levels.yaml")["table"]["layers"]["fc"]["weight"]
        assert entry == {"bw": 2, "fl": -np.log2(size), "signed": True}


def test_derive_levels_folds_and_keeps_the_float_function(trained):
    quantize("derive-levels float.onnx -c preset:ternary -o levels.onnx")
    assert "BatchNormalization" not in {node.op_type for node in onnx.load("levels.onnx").graph.node}
    assert len(np.unique(stored_params("levels.onnx", "conv")[0])) > 100
    assert sqnr(run_onnx("float.onnx", 3 * trained)[0], run_onnx("levels.onnx", 3 * trained)[0]) > 100


@pytest.mark.parametrize("method", ["penalty", "hybrid"])
@pytest.mark.parametrize("bits", [2, 3, 7])
def test_every_weight_ends_on_a_level_that_n_bits_hold(trained, method, bits):
    quantize(f"qat float.onnx --set weights.bits={bits} --set qat.method={method} --set qat.epochs=2 -o qat.onnx")
    for name, entries in read_yaml("qat.yaml")["table"]["layers"].items():
        codes = stored_params("qat.onnx", name)[0] * 2.0 ** entries["weight"]["fl"]
        assert set(codes.ravel()) <= set(range(1 - 2 ** (bits - 1), 2 ** (bits - 1)))
        assert codes.any()
        assert "output" not in entries


@pytest.mark.parametrize("method", ["penalty", "hybrid"])
def test_a_users_own_levels_reach_the_export(trained, method):
    levels = [-1, -0.25, 0, 0.25, 1]
    quantize(f"run float.onnx --set 'layers.fc.weight.levels={levels}' --set qat.method={method} -o out")
    assert set(stored_params("out/stages/fixed.onnx", "fc")[0].ravel()) <= set(levels)
    row = read_table("out")["fc", "weight"]
    assert (row["bw"], row["fl"]) == ("4", "2")
    assert top1("out/model.onnx", trained) > 0.85


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_penalty_method_wins_back_what_rounding_loses(trained, optimizer):
    options = "-c preset:ternary --set search.method=weighted_loss"
    quantize(f"run float.onnx {options} -o rounded")
    quantize(f"run float.onnx {options} --set 'qat={{method: penalty, epochs: 20, optimizer: {optimizer}}}' -o trained")
    assert top1("trained/model.onnx", trained) > top1("rounded/model.onnx", trained) + 0.02


def test_the_default_method_needs_no_labels(trained):
    options = "-c preset:ternary --data unlabelled.npz"
    quantize(f"run float.onnx {options} -o start")
    quantize(f"run float.onnx {options} --set qat.epochs=30 -o trained")
    start, end = (
        sqnr(run_onnx("float.onnx", trained), run_onnx(f"{n}/model.onnx", trained)) for n in ("start", "trained")
    )
    assert end > start + 0.2
    assert "no labels" in quantize(f"qat float.onnx {options} --set qat.method=penalty -o qat.onnx", 1).stderr


def test_the_default_method_keeps_its_start_if_training_does_harm(trained):
    quantize("search-fl float.onnx -c preset:w4a8 -o start.onnx")
    result = quantize("qat float.onnx -c preset:w4a8 --set 'qat={learning_rate: 50, epochs: 1}' -o qat.onnx")
    assert "the start is kept" in result.stderr
    np.testing.assert_array_equal(stored_params("qat.onnx", "conv")[0], stored_params("start.onnx", "conv")[0])


def test_narrow_activation_formats_are_recorded_and_kept(trained):
    quantize("run float.onnx --set activations.bits=4 --set target.rounding=floor --set qat.epochs=1 -o out")
    recorded, final = (read_yaml(f"out/{name}.yaml")["table"]["layers"] for name in ("stages/qat", "model"))
    assert recorded["conv"]["output"] == final["conv"]["output"]
    assert "output" not in recorded["fc"]
