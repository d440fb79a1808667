"""Print the tables of docs/benchmarks.md: python benchmarks/accuracy.py CASES [TABLE...]"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import click
import numpy as np
from ablation import WITHOUT
from harness import Bench, Result, print_table

Rows = Iterator[list[str]]
Wanted = Callable[[str], bool]

SHIFTS = "--set data.augment.shift=2"
FLIPS_AND_SHIFTS = f"{SHIFTS} --set data.augment.flip=true"
PEERS_RULES = "--set target.signed_activations=true --set activations.output_bits=8"


def widths(weights: int, activations: int = 8) -> str:
    ends = "--set weights.first_bits=8 --set weights.last_bits=8"
    return f"--set weights.bits={weights} --set activations.bits={activations} {ends}"


def training_free(bench: Bench, wanted: Wanted, seeds: int) -> Rows:
    yield ["Model", "Float top-1", "Top-1", "SQNR, dB"]
    eight = ["mnist8", "mnist_bn", "dscnn", "resnet8", "resnet20", "resnet18", "mobilenetv2"]
    four = ["dscnn", "resnet8", "resnet18", "mobilenetv2"]
    settings = [*((case, 8) for case in eight), *((case, 4) for case in four), ("resnet8", 2)]
    runs = {f"{case} W{bits}A8": (case, widths(bits)) for case, bits in settings}
    runs["mobilenetv2 W4A8"] = "mobilenetv2", f"{widths(4)} --set weights.depthwise_bits=8"
    runs["dscnn W8A8, raw input"] = "dscnn", "--set data.raw=int8"
    runs["resnet8 W4A4, 16-bit accumulators"] = "resnet8", f"{widths(4, 4)} --set target.accumulator_bits=16"
    runs |= {f"{case} W8A8, the peers' rules": (case, PEERS_RULES) for case in eight if case != "mnist_bn"}
    for name in filter(wanted, runs):
        result = bench.convert(*runs[name])
        yield [name, f"{result.float_top1:.2f}", f"{result.top1:.2f}", f"{result.sqnr:.1f}"]


def training(bench: Bench, wanted: Wanted, seeds: int) -> Rows:
    def cifar(case: str, options: str) -> Callable[[int], Result]:
        return lambda seed: bench.convert(case, f"{options} {FLIPS_AND_SHIFTS} --set seed={seed}")

    def lenet(case: str, augment: str, options: str) -> Callable[[int], Result]:
        return lambda seed: bench.convert(
            case, f"-c preset:ternary {options}", bench.pretrained_lenet(case, augment, seed)
        )

    three_epochs = "--set qat.epochs=3"
    runs = {
        "LeNet-5 MNIST ternary, penalty, 10 epochs": lenet(
            "mnist", SHIFTS, "--set 'qat={method: penalty, epochs: 10}'"
        ),
        "LeNet-5 MNIST ternary, 25 epochs": lenet("mnist", SHIFTS, "--set qat.epochs=25"),
        "LeNet-5 Fashion-MNIST ternary, 5 epochs": lenet("fashion", "", "--set qat.epochs=5"),
        "resnet8 W2A8, 3 epochs": cifar("resnet8", f"{widths(2)} {three_epochs}"),
        "resnet8 W2A8, no labels, 3 epochs": cifar(
            "resnet8", f"{widths(2)} {three_epochs} {bench.unlabelled('resnet8')}"
        ),
        "resnet8 W4A4, 3 epochs": cifar("resnet8", f"{widths(4, 4)} {three_epochs}"),
        "resnet20 W2A8, 10 epochs": cifar("resnet20", f"{widths(2)} --set qat.epochs=10"),
    }
    yield ["Model", "Seeds", "Float top-1", "Top-1", "Lowest", "Highest"]
    for name in filter(wanted, runs):
        results = [runs[name](seed) for seed in range(1 if "resnet20" in name else seeds)]
        floats, scores = np.transpose([(result.float_top1, result.top1) for result in results])
        yield [name, str(len(results)), *(f"{x:.2f}" for x in (floats.mean(), scores.mean(), min(scores), max(scores)))]


def budget(bench: Bench, wanted: Wanted, seeds: int) -> Rows:
    yield ["Model", "Uniform, bytes", "Uniform, dB", "Budget, bytes", "Budget, dB"]
    for case, bits in product(("dscnn", "resnet8", "resnet20"), (3, 4)):
        uniforms = {f"{case} W{bits}A8": widths(bits), f"{case} W{bits}A8, every layer": f"--set weights.bits={bits}"}
        for name in filter(wanted, uniforms):
            uniform = bench.convert(case, uniforms[name])
            mixed = bench.convert(case, f"--set budget.const_bytes={uniform.const_bytes}")
            yield [name, *(cell for r in (uniform, mixed) for cell in (str(r.const_bytes), f"{r.sqnr:.1f}"))]


def ablation(bench: Bench, wanted: Wanted, seeds: int) -> Rows:
    columns = [("mnist8", 3), ("dscnn", 8), ("dscnn", 4), ("dscnn", 2), ("vww", 4), ("resnet8", 8), ("resnet8", 2)]
    yield ["SQNR in dB without", *(f"{case} W{bits}" for case, bits in columns), "Mean"]
    for name, without in {"(nothing)": contextlib.nullcontext, **WITHOUT}.items():
        if wanted(name):
            with without():
                sqnrs = [bench.convert(case, widths(bits)).sqnr for case, bits in columns]
            yield [name, *(f"{sqnr:.1f}" for sqnr in [*sqnrs, np.mean(sqnrs)])]


TABLES = {"training-free": training_free, "budget": budget, "ablation": ablation, "training": training}


@click.command()
@click.argument("cases", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--only", default="", help="Run the rows whose name holds this text.")
@click.option("--seeds", default=3, help="Runs per row of the training table.")
def main(cases: Path, tables: tuple[str, ...], only: str, seeds: int) -> None:
    """CASES has a folder per case, with model.onnx, config.yaml and the .npz files."""
    with tempfile.TemporaryDirectory() as work:
        for table in tables or TABLES:
            print_table(TABLES[table](Bench(cases, Path(work)), lambda name: only in name, seeds))


if __name__ == "__main__":
    main()
