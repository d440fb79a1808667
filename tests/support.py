"""Build small ONNX models, run them in plain onnxruntime, and call the command line."""

import csv
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import yaml
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from quantize_cli.cli.main import main

ROOT = Path(__file__).parent.parent


class Net:
    """A model under construction. Operands are tensor names, or arrays that become initializers."""

    def __init__(self, shape, opset=17, batch="N", seed=0):
        self.opset, self.batch = opset, batch
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs = [], [], []
        self.x = self.input("x", shape)

    def input(self, name, shape):
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [self.batch, *shape]))
        return name

    def normal(self, *shape, scale=1.0):
        return (scale * self.random.standard_normal(shape)).astype(np.float32)

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def op(self, op_type, *operands, name="", **attributes):
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"], name, **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, *shape, name="", **attributes):
        weight = self.normal(*shape, scale=np.prod(shape[1:]) ** -0.5)
        return self.op("Conv", x, weight, self.normal(shape[0], scale=0.1), name=name, **attributes)

    def dense(self, x, outputs, inputs, name=""):
        weight = self.normal(outputs, inputs, scale=inputs**-0.5)
        return self.op("Gemm", x, weight, self.normal(outputs, scale=0.1), name=name, transB=1)

    def model(self, *outputs):
        """The outputs default to the last node's."""
        names = outputs or self.nodes[-1].output[:1]
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)


def run_onnx(model, *inputs, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
    """The outputs of a model or a model's file, as a list."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    return session.run(None, {declared.name: x for declared, x in zip(session.get_inputs(), inputs, strict=True)})


def quantize(command, status=0):
    """Run a command line in this process, and check its exit status. An uncaught exception fails the test."""
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def make(arguments):
    """Run the `quantize` commands that make would run, in this process, and give their names."""
    words = shlex.split(arguments)
    plan = subprocess.run(["make", "-sn", *words, "QUANTIZE="], capture_output=True, text=True, check=True)
    with chdir(words[1] if words[0] == "-C" else "."):
        for line in plan.stdout.splitlines():
            quantize(line)
    return [line.split()[0] for line in plan.stdout.splitlines()]


def read_yaml(path):
    return yaml.safe_load(Path(path).read_text(encoding="utf-8"))


def read_table(folder):
    """table.csv as {(layer, role): row}."""
    with Path(folder, "table.csv").open(newline="", encoding="utf-8") as file:
        return {(row["layer"], row["role"]): row for row in csv.DictReader(file)}


def stored_params(path, layer):
    """The weight and bias of a layer in a stage's ONNX file."""
    graph = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    node = next(node for node in graph.node if node.name == layer)
    return [arrays[name] for name in node.input[1:]]


def sqnr(expected, found):
    expected, found = np.asarray(expected, np.float64), np.asarray(found, np.float64)
    return 10 * np.log10(np.square(expected).sum() / max(np.square(expected - found).sum(), 1e-300))


def converted(net, x, options="", calibration=slice(128)):
    """The SQNR on samples that calibration did not see."""
    net.save("net.onnx")
    np.savez("data.npz", x=x[calibration])
    quantize(f"run net.onnx --set data.calibration=data.npz {options} -o out")
    return sqnr(run_onnx("net.onnx", x[128:])[0], run_onnx("out/model.onnx", x[128:])[0])
