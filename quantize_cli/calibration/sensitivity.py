"""How strongly a change of each tensor reaches the outputs, from their gradients along random directions.

Errors are in the unit of `OutputDistance`: a share of the outputs' energy.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from quantize_cli.calibration.output_error import OutputDistance, affordable_count
from quantize_cli.data.dataset import Dataset
from quantize_cli.fixed_point import Array, Format
from quantize_cli.graph.core import Graph, Node
from quantize_cli.graph.op import Shape
from quantize_cli.graph.runtime import Session, graph_chunk_size
from quantize_cli.graph.tape import Tape
from quantize_cli.ops.heads import logits_of
from quantize_cli.ops.linear import Mixing
from quantize_cli.parallel import ordered_map, spans
from quantize_cli.training.backward import batch_last
from quantize_cli.training.walk import Walk

_PRODUCTS = 1e9  # in the forward passes of all samples
_FEWEST_SAMPLES = 6  # a model that affords no more has many positions in each
_MOST_COUPLED_ROWS = 1024
_COUPLING_DAMPING = 0.3  # of the diagonal: a first-order estimate holds only roughly for errors this large


@dataclass(frozen=True)
class _Point:
    """A tensor on the tape, and the gradient there."""

    tape: Tape
    node: Node
    value: str
    gradient: str
    unclipped: str | float

    def before_clip(self) -> str:
        """The gradient there. Values that a clip removes are not rounded, and count nothing."""
        return self.tape.op("Mul", self.gradient, self.unclipped)

    def noise_gain(self, shape: Shape) -> str:
        gradient = self.before_clip()
        squares = self.tape.op("Mul", gradient, gradient)
        return self.tape.sum_to(squares, (*self.node.shape, self.tape.samples), (*shape, 1))

    def coupling(self) -> str:
        """The products of the gradients of a layer's rows: [groups, rows, rows]."""
        op, mixing = self.tape.op, self.node.op
        assert isinstance(mixing, Mixing)
        axis, groups = mixing.channel_axis(self.node), mixing.group_count()
        order = [axis, *(other for other in range(len(self.node.shape) + 1) if other != axis)]
        by_channel = op("Transpose", self.before_clip(), perm=order)
        rows = op("Reshape", by_channel, [groups, self.node.shape[axis] // groups, -1])
        return op("MatMul", rows, op("Transpose", rows, perm=[0, 2, 1]))

    def saturation(self, held: Format) -> list[str]:
        op = self.tape.op
        change = op("Sub", op("Clip", self.value, held.low * held.step, held.high * held.step), self.value)
        axes = list(range(len(self.node.shape)))
        effects, energies = (op("ReduceSum", op("Mul", change, x), axes) for x in (self.gradient, change))
        return [op("ReduceSum", x) for x in (op("Mul", effects, effects), energies, op("Mul", energies, energies))]


def noise_gains(graph: Graph, data: Dataset, shapes: Mapping[str, Shape], seed: int) -> dict[str, Array]:
    """The output error per unit of variance added to each tensor, summed down to its shape in `shapes`."""
    means = _probe(graph, data, seed, lambda point: [point.noise_gain(shapes[point.node.name])])
    return {name: gain[..., 0] for name, (gain,) in means.items()}


def couplings(graph: Graph, data: Dataset, names: Set[str], seed: int) -> dict[str, Array]:
    """For the named layers, G such that errors e in the sums of a group's rows cause the output error e' G e."""
    layers = {
        node.name: node.size // len(node.params["weight"])
        for node in graph.weighted
        if node.name in names and isinstance(node.op, Mixing)
        if 1 < len(node.params["weight"]) // node.op.group_count() <= _MOST_COUPLED_ROWS
    }
    if not layers:
        return {}
    means = _probe(graph, data, seed, lambda point: [point.coupling()] if point.node.name in layers else [])
    samples, found = min(len(data), _direction_count(graph)), {}
    for name, positions in layers.items():
        (products,) = means[name]
        rows, own = products.shape[1], products.diagonal(axis1=1, axis2=2)
        damping = (_COUPLING_DAMPING + rows / (samples * positions)) * (own + (1e-3 * own.mean() or 1.0))
        found[name] = (products + damping[:, None] * np.eye(rows)).astype(np.float32)
    return found


@dataclass(frozen=True)
class Response:
    noise_gain: float
    saturation_errors: Array  # per format: the output error of saturating to its range
    saturation_energies: Array  # and the summed squares of what that takes off a sample
    witnesses: Array  # and how many samples of equal weight those two figures rest on


def responses(graph: Graph, data: Dataset, formats: Mapping[str, Sequence[Format]], seed: int) -> dict[str, Response]:
    def measures(point: _Point) -> list[str]:
        if point.node.name not in formats:
            return []
        saturations = [measure for held in formats[point.node.name] for measure in point.saturation(held)]
        return [point.noise_gain((1,) * len(point.node.shape)), *saturations]

    samples = min(len(data), _direction_count(graph))

    def response(means: Array) -> Response:
        errors, energies, squares = means[1:].reshape(-1, 3).T
        return Response(means[0], errors, energies, samples * energies**2 / (squares + 1e-300))

    means = _probe(graph, data, seed, measures) if formats else {}
    return {name: response(np.ravel(means[name])) for name in formats}


def _direction_count(graph: Graph) -> int:
    """One per sample, if there are that many."""
    return affordable_count(graph, _PRODUCTS, _FEWEST_SAMPLES)


def _probe(graph: Graph, data: Dataset, seed: int, measures: Callable[[_Point], list[str]]) -> dict[str, list[Array]]:
    """The means over the samples of the sums that `measures` writes for each rounded tensor."""
    graph = graph.in_float()
    shard = 16 if graph_chunk_size(graph) >= 16 else 1
    directions = _direction_count(graph)
    data = data.subset(slice(directions))
    tape = Tape(graph.rounding, shard, np.dtype(np.float32))
    walk, ends = Walk(tape, graph), [logits_of(port.node) for port in graph.outputs]
    gradients = walk.backward([(end, tape.input(f"d{i}", (*end.shape, shard))) for i, end in enumerate(ends)])
    names = {}
    for index, node in enumerate(graph.rounded):
        value = walk.values[node]
        gradient = gradients.get(node) or tape.scale(value, 0)  # a head lies beyond the logits
        tensors = measures(_Point(tape, node, value, gradient, walk.unclipped.get(node, 1.0)))
        names[node.name] = [f"y{index}.{number}" for number in range(len(tensors))]
        for name, tensor in zip(names[node.name], tensors, strict=True):
            tape.output(name, tensor)
    constants = tape.feed_large_constants()
    session, weights = Session(tape.finish()), OutputDistance(graph, data).weights

    def of_shard(span: slice) -> dict[str, Array]:
        random = np.random.default_rng([seed, span.start])
        batch = data.batch(np.arange(span.start, span.start + shard) % len(data))
        feeds = {f"x{i}": batch_last(x, tape.dtype) for i, x in enumerate(batch.values())}
        for i, (end, weight) in enumerate(zip(ends, weights, strict=True)):
            feeds[f"d{i}"] = (weight**0.5 * random.choice([-1, 1], (*end.shape, shard))).astype(np.float32)
        return session.run(feeds | constants)

    shards = spans(max(len(data), min(directions, 16)), shard)
    totals: dict[str, Array] = {}
    for sums in ordered_map(of_shard, shards):
        totals = {name: totals.get(name, 0) + value.astype(float) for name, value in sums.items()}
    return {layer: [totals[name] / (len(shards) * shard) for name in outputs] for layer, outputs in names.items()}
