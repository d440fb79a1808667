"""Layer by layer, choose the rounded weights and the bias with which the quantized input gives the float output."""

from dataclasses import dataclass, field, replace

import numpy as np

from quantize_cli.calibration.channels import FIXED, find_channels
from quantize_cli.calibration.frontier import FEWEST_CHUNKS, Chunks, Frontier, saturating
from quantize_cli.calibration.layer_fit import fit_layer
from quantize_cli.calibration.layer_rounding import is_coarse
from quantize_cli.calibration.output_error import affordable_count
from quantize_cli.calibration.sensitivity import couplings
from quantize_cli.config.plan import Plan
from quantize_cli.data.dataset import Dataset
from quantize_cli.fixed_point import Array
from quantize_cli.graph.core import Graph, Node
from quantize_cli.graph.op import UNBOUNDED
from quantize_cli.integer.rules import storable_bias
from quantize_cli.ops.elementwise import Add
from quantize_cli.ops.linear import Mixing

FEWEST_SAMPLES = FEWEST_CHUNKS
_PRODUCTS = 2e11  # in the forward passes of all the samples that are used
_COARSE_PRODUCTS = 6e11  # where weights have so few levels that the fit decides the accuracy


@dataclass(frozen=True)
class Refit:
    graph: Graph
    unrounded: dict[str, Array]  # weights that round to the graph's: where training can start
    rescaled: Graph | None = None  # the float weights, where channels were shrunk: the same scale as the graph's
    mean_patches: dict[str, Array] = field(default_factory=dict)  # what each layer's rows meet on average

    def unrounded_graph(self) -> Graph:
        return self.graph.map(
            lambda n: n.with_params(weight=self.unrounded[n.name]) if n.params and n.name in self.unrounded else n
        )


def refit(graph: Graph, plan: Plan, data: Dataset) -> Refit:
    """A layer that alone writes a channel may shrink it, if its weights then round better. Its readers undo that."""
    coarse = {node.name for node in graph.weighted if is_coarse(node)}
    coupled, products = couplings(graph, data, coarse, plan.config.seed), _COARSE_PRODUCTS if coarse else _PRODUCTS
    frontier = Frontier(graph, data.subset(slice(affordable_count(graph, products, fewest=64, most=1024))))
    exact, rounded = frontier.exact, frontier.rounded
    channels = find_channels(graph, set(), set(), moves_clips=False)
    factors, rescalable = np.ones(len(channels.groups), np.float32), np.arange(len(channels.groups)) != FIXED
    written = [channels.values[node.name].ravel() for node in graph.weighted]
    rescalable &= np.bincount(np.concatenate([[FIXED], *written]), minlength=len(factors)) == 1
    params, unrounded, mean_patches = {}, {}, {}
    for node in frontier.walk():
        exact.built[node] = exact.link(node, saturating(node))
        if isinstance(node.op, Mixing):
            numbers = channels.values[node.name].ravel()
            sums = exact.values[node] = exact.compute(node, replace(exact.built[node], clip=UNBOUNDED))
            targets = _targets(graph, node, frontier)
            version, inputs = channels.rescaled_node(node, factors), rounded.values[node.input]
            fit = fit_layer(version, plan, inputs, targets, rescalable[numbers], coupled.get(node.name))
            version, unrounded[node.name], mean_patches[node.name] = fit.node, fit.unrounded, fit.mean_patch
            factors[numbers] = fit.factors
            for chunk in sums:
                chunk.clip(*exact.built[node].clip, out=chunk)
        else:
            version = storable_bias(node.on_levels(), plan.config.target) if node.levels else node
            exact.values[node] = exact.compute(node, exact.built[node])
        rounded.built[node] = rounded.link(node, version)
        rounded.values[node] = rounded.compute(node, rounded.built[node])
        if node.params:
            params[node.name] = version.params
    return Refit(graph.assign("params", params), unrounded, channels.rescaled(graph, factors), mean_patches)


def _targets(graph: Graph, node: Node, frontier: Frontier) -> Chunks:
    """The float sums. The last branch into an Add also makes up for the error of the others."""
    targets, users = frontier.exact.values[node], graph.users[node]
    others = [source for source in users[0].inputs if source is not node] if len(users) == 1 else []
    joins = others and users[0].op == Add() and users[0].shape == node.shape and not node.clips
    if joins and all(other in frontier.rounded.values for other in others):
        for other in others:
            chunks = zip(targets, frontier.exact.values[other], frontier.rounded.values[other], strict=True)
            targets = [target + exact - rounded for target, exact, rounded in chunks]
    return targets
