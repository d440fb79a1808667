"""Train so that the weights end exactly on their levels."""

import logging

from quantize_cli.budget.allocation import derive_levels_within_budget
from quantize_cli.budget.limits import Judge
from quantize_cli.calibration.search import choose_formats, round_weights
from quantize_cli.calibration.target_fit import bound_by_rules, shrunk_to_fit
from quantize_cli.config.plan import Plan
from quantize_cli.data.dataset import Dataset
from quantize_cli.diagnosis.diagnose import diagnose_weights
from quantize_cli.diagnosis.records import Record, training_curves
from quantize_cli.graph.core import Graph
from quantize_cli.stages.job import Job
from quantize_cli.storage.pair import Pair
from quantize_cli.training.curve import Curve
from quantize_cli.training.distillation import distillation_objective
from quantize_cli.training.level_descent import HybridDescent, PenaltyDescent
from quantize_cli.training.loop import mean_loss, train
from quantize_cli.training.objective import Objective, label_objective

_RECORDED_BELOW_BITS = 8

log = logging.getLogger(__name__)


def qat(job: Job) -> Pair:
    budget, data = job.config.budget, job.data
    is_hybrid = job.config.qat.method == "hybrid"
    examples = data.train  # asked for first: there is no training without it
    if is_hybrid or budget.limits_accuracy:
        examples = data.fitted
    graph, plan = job.planned()
    graph = derive_levels_within_budget(graph, plan, data).graph
    judge = Judge(graph, data.set_aside, job.config) if budget.limits_accuracy else None
    method = _hybrid if is_hybrid else _penalty
    (best, *others), curve = method(job, graph, plan, examples)
    if judge:  # the float model is at hand here for the last time
        verdicts = {model: judge(choose_formats(model, plan.keeping(model), data)) for model in (best, *others)}
        best = min(verdicts, key=lambda model: len(verdicts[model].shortfalls(budget)))
        verdicts[best].require(budget, "after qat, the model")
    record = Record(diagnose_weights(graph, best, plan, data), training_curves(curve))
    return job.result("qat", best, plan, record=record)


def _penalty(job: Job, graph: Graph, plan: Plan, examples: Dataset) -> tuple[list[Graph], Curve]:
    config, student = job.config, graph.in_float()
    objective = label_objective(student, examples, config.loss)
    trained = train("qat", PenaltyDescent(student, config.qat), objective, examples, config, job.venue)
    rounded = graph.assign("params", {node.name: node.on_levels().params for node in trained.graph.weighted})
    if config.target.limits_formats and bound_by_rules(fixed := choose_formats(rounded, plan, job.data), plan):
        return [fixed.map(lambda node: shrunk_to_fit(node, plan))], trained.curve
    return [rounded], trained.curve


def _hybrid(job: Job, graph: Graph, plan: Plan, examples: Dataset) -> tuple[list[Graph], Curve]:
    """Train from what `search-fl` would give. The result and that start, the better on samples set aside first."""
    config = job.config

    def objective(model: Graph) -> Objective:
        return distillation_objective(model, graph.in_float(), examples, config.loss)

    start = round_weights(choose_formats(graph, plan, job.data), plan, job.data)
    student = start.unrounded_graph()
    descent = HybridDescent(student, config.qat, start.mean_patches)
    training = train("qat", descent, objective(student), examples, config, job.venue)
    trained = training.graph.map(lambda node: shrunk_to_fit(node, plan))
    before, after = (mean_loss(model, objective(model), job.data.set_aside) for model in (start.graph, trained))
    if after > before:
        log.info("Training raised the loss on samples set aside from %.4g to %.4g; the start is kept.", before, after)
    # Wide formats are left to search-fl, which sees the trained weights.
    wide = [n.name for n in graph.rounded if not n.format and plan.outputs[n.name].bw >= _RECORDED_BELOW_BITS]
    ranked = [trained, start.graph] if after <= before else [start.graph, trained]
    models = [model if bound_by_rules(model, plan) else model.assign("format", dict.fromkeys(wide)) for model in ranked]
    return models, training.curve
