"""The one schema of users' files and stages' files. docs/config.md and docs/data.md describe every key."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, field_validator

from quantize_cli.config.data_section import Data
from quantize_cli.config.section import Section
from quantize_cli.fixed_point import MAX_BW, MAX_FL, MIN_BW, Rounding, RoundingName

Bits = Annotated[int, Field(ge=MIN_BW, le=MAX_BW)]
Fl = Annotated[int, Field(ge=-MAX_FL, le=MAX_FL)]
Positive = Annotated[float, Field(gt=0)]
LossName = Literal["cross_entropy", "binary_cross_entropy", "mse", "l1"]
FormatName = Literal["c", "qdq", "qonnx", "mem", "vectors"]


class Weights(Section):
    bits: Bits = 8
    first_bits: Bits | None = None
    last_bits: Bits | None = None
    depthwise_bits: Bits | None = None
    symmetric: bool = True
    per_channel: bool = False


class Activations(Section):
    bits: Bits = 8
    input_bits: Bits | None = None
    output_bits: Bits = 16


class Target(Section):
    rounding: Rounding = "half_even"
    accumulator_bits: Annotated[int, Field(ge=4, le=64)] | None = None
    bias_bits: Annotated[int, Field(ge=2, le=64)] | None = None
    bias_shift: bool = False
    shifts: tuple[Fl, Fl] | None = None
    signed_activations: bool = False
    tied_joins: bool = False

    @property
    def limits_formats(self) -> bool:
        """Whether a rule makes the FLs of weights and activations depend on each other."""
        return bool(self.accumulator_bits or self.bias_bits or self.shifts or self.tied_joins)

    @field_validator("shifts")
    @classmethod
    def _ascending(cls, ends: tuple[int, int] | None) -> tuple[int, int] | None:
        if ends and ends[0] > ends[1]:
            raise ValueError("Input should be the shortest shift, then the longest")
        return ends

    @field_validator("rounding", mode="plain")
    @classmethod
    def _name_or_epsilon(cls, given: Any) -> Any:
        names = get_args(RoundingName)
        try:
            if given in names:
                return given
            if 0 <= float(given) < 1:
                return float(given)
        except (TypeError, ValueError):
            pass
        raise ValueError(f"Input should be {', '.join(names)} or a number in [0, 1)")


class Training(Section):
    epochs: Annotated[int, Field(ge=0)] = 10
    batch_size: Annotated[int, Field(ge=1)] = 64
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    loss: LossName | None = None


class Pretrain(Training):
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    reinit: bool = False


class Qat(Training):
    method: Literal["hybrid", "penalty"] = "hybrid"
    clip_weights: bool = True
    clip_gradients: bool = True
    penalty_weight: tuple[Positive, Positive] | None = None
    task_weight: tuple[Positive, Positive] = (1.0, 0.5)


class Search(Section):
    method: Literal["measured", "weighted_loss"] = "measured"
    p: Annotated[float, Field(ge=0.5, le=16)] = 2.0
    gamma: Annotated[float, Field(ge=-1, le=4)] | None = None
    threshold: Positive | None = None


class Budget(Section):
    const_bytes: Annotated[int, Field(ge=1)] | None = None
    min_sqnr: float | None = None
    max_drop: Annotated[float, Field(ge=0)] | None = None
    bits: Annotated[list[Bits], Field(min_length=1)] = Field(default=[2, 3, 4, 5, 6, 8])

    @property
    def limits_accuracy(self) -> bool:
        return self.min_sqnr is not None or self.max_drop is not None

    @property
    def is_set(self) -> bool:
        return self.const_bytes is not None or self.limits_accuracy


class Export(Section):
    formats: list[FormatName] = Field(default_factory=list)
    name: Annotated[str, Field(pattern="^[A-Za-z][A-Za-z0-9_]{0,39}$")] = "model"


class Entry(Section):
    """Any part of a tensor's format."""

    bw: Bits | None = None
    fl: Fl | None = None
    signed: bool | None = None


class WeightEntry(Section):
    bw: Bits | None = None
    fl: Fl | Annotated[list[Fl], Field(min_length=1)] | None = None
    signed: bool | None = None
    levels: Annotated[list[float], Field(min_length=2)] | None = None


class LayerEntries(Section):
    weight: WeightEntry = Field(default_factory=WeightEntry)
    output: Entry = Field(default_factory=Entry)


class Table(Section):
    inputs: dict[str, Entry] = Field(default_factory=dict)
    layers: dict[str, LayerEntries] = Field(default_factory=dict)


class Config(Section):
    data: Data = Field(default_factory=Data)
    weights: Weights = Field(default_factory=Weights)
    activations: Activations = Field(default_factory=Activations)
    target: Target = Field(default_factory=Target)
    pretrain: Pretrain = Field(default_factory=Pretrain)
    qat: Qat = Field(default_factory=Qat)
    search: Search = Field(default_factory=Search)
    budget: Budget = Field(default_factory=Budget)
    export: Export = Field(default_factory=Export)
    outputs: list[str] = Field(default_factory=list)
    seed: Annotated[int, Field(ge=0)] = 0
    inputs: dict[str, Entry] = Field(default_factory=dict)
    layers: dict[str, LayerEntries] = Field(default_factory=dict)
    table: Table = Field(default_factory=Table)

    @property
    def loss(self) -> LossName | None:
        """The loss that is set for the stages after `pretrain`."""
        return self.qat.loss or self.pretrain.loss

    def given(self) -> dict[str, Any]:
        """The keys that were set, without the defaults."""
        return self.model_dump(mode="json", exclude_unset=True)
