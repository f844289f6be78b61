"""The axes of a model case: the one table from which matrices, ids, searches and reports work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from repro.worker.job import OUTPUT_ACTIVATIONS, Cell, Feed, Framework, Job, Mask, Model, Precision

Count = Annotated[int, Meta(ge=1, le=10**12)]
Fields = dict[str, Any]


@dataclass(frozen=True)
class Axis:
    key: str
    type: Any  # of its value in a matrix
    # Its part of an id: a format for its value, a word for each value, or a function of the job.
    label: str | dict[Any, str] | Callable[[Job], str]
    noun: str | None = None  # for what failing cases have in common
    # When an id shows it: always, if the matrix gives it, or only if that changed the model.
    shown: Literal["always", "given", "changed"] = "always"
    # Unless it is a field of the job or of the model: its value, and the fields that make it so.
    get: Callable[[Model], Any] | None = None
    set: Callable[[Model, Any], Fields] | None = None

    @property
    def of_model(self) -> bool:
        return self.key not in Job.__annotations__

    def read(self, job: Job) -> Any:
        if self.get:
            return self.get(job.model)
        return getattr(job.model if self.of_model else job, self.key)

    def write(self, job: Job, value: Any) -> Job:
        fields = self.set(job.model, value) if self.set else {self.key: value}
        return job.with_model(**fields) if self.of_model else replace(job, **fields)

    def part_of_id(self, job: Job) -> str | None:
        if callable(self.label):
            return self.label(job)
        value = self.read(job)
        if isinstance(self.label, dict):
            return self.label.get(value)
        is_set = value not in (None, 0, "none") or self.shown == "changed"
        return self.label.format(value) if is_set else None


def _of_layers(key: str, field: str, type: Any, label: Any, noun: str | None = None) -> Axis:
    """A field that changes in every recurrent layer alike."""

    def set(model: Model, value: Any) -> Fields:
        layers = (replace(x, **{field: value}) if x.is_recurrent else x for x in model.layers)
        return {"layers": tuple(layers)}

    return Axis(key, type, label, noun, "given", lambda m: getattr(m.recurrent[0], field), set)


def _units(model: Model, units: int | Sequence[int]) -> Fields:
    """One number for all recurrent layers, or one for each."""
    each = iter([units] * len(model.recurrent) if isinstance(units, int) else units)
    layers = (replace(x, units=next(each)) if x.is_recurrent else x for x in model.layers)
    return {"layers": tuple(layers)}


def _units_label(job: Job) -> str:
    units = [str(layer.units) for layer in job.model.recurrent]
    return "u" + (units[0] if len(set(units)) == 1 else ".".join(units))


def _embedding_size(model: Model, size: int) -> Fields:
    if model.features:
        raise ValueError("the model has no embedding")
    return {"layers": (replace(model.layers[0], size=size), *model.layers[1:])}


def _logits(model: Model, logits: bool) -> Fields:
    if model.loss not in OUTPUT_ACTIVATIONS:
        raise ValueError(f"the model's loss is {model.loss}, not a cross-entropy")
    activation = "linear" if logits else OUTPUT_ACTIVATIONS[model.loss]
    return {"layers": (*model.layers[:-1], replace(model.layers[-1], activation=activation))}


def _length(model: Model, length: int) -> Fields:
    """A schedule of lengths keeps its proportions."""
    lengths = tuple(max(1, each * length // model.seq_length) for each in model.lengths)
    return {"seq_length": length, "lengths": lengths}


def _shortest(model: Model, shortest: int) -> Fields:
    """A cycle of up to 16 lengths, from `seq_length` down to this, long and short in turn."""
    if (span := model.seq_length - shortest) < 0:
        raise ValueError(f"longer than seq_length, {model.seq_length}")
    lengths = [model.seq_length - span * (step * 7 % 16) // 15 for step in range(16)]
    return {"lengths": tuple(dict.fromkeys(lengths))}


def _depth(model: Model, depth: int) -> Fields:
    """Repeat or drop the leading recurrent layers, each with the dropout that follows it."""
    layers = list(model.layers)
    starts = [index for index, layer in enumerate(layers) if layer.is_recurrent]
    first, head = model.recurrent[0], starts[0]
    if model.depth > len(starts):
        if len(starts) > 1:
            raise ValueError("ambiguous for a model with a fused stack among other layers")
        layers[head] = replace(first, num_layers=depth, dropout=first.dropout * (depth > 1))
    elif depth <= len(starts):
        del layers[head : starts[-depth]]
    else:
        block = [first, *(x for x in layers[head + 1 : head + 2] if x.type == "dropout")]
        layers[head:head] = block * (depth - len(starts))
    return {"layers": tuple(layers)}


def _dropout(model: Model, rate: Any) -> Fields:
    """Wherever it has dropout."""
    if rate and not model.dropout:
        raise ValueError("the model has no dropout to change")
    return {"layers": tuple(replace(x, **dict.fromkeys(x.rates, rate)) for x in model.layers)}


_Depth, _Rate = Annotated[int, Meta(ge=1, le=100)], Annotated[float, Meta(ge=0, lt=1)]
_Gib, _Share = Annotated[float, Meta(gt=0, le=1e6)], Annotated[float, Meta(gt=0, le=1)]
_LOGITS = {True: "logits", False: "probabilities"}
# In the order of an id's parts, which stored results depend on.
_TABLE = [
    Axis("framework", Framework, "{}", "framework"),
    _of_layers("cell", "type", Cell, "{}", "cell"),
    _of_layers("activation", "activation", Literal["tanh", "relu"], "{}"),
    Axis("depth", _Depth, "d{}", "depth", "changed", set=_depth),
    Axis(
        "embedding_size",
        Count,
        "e{}",
        "input size",
        "changed",
        lambda m: m.input_size,
        _embedding_size,
    ),
    Axis("batch_size", Count, "b{}", "batch"),
    Axis(
        "units",
        Count,
        _units_label,
        "units",
        get=lambda m: max(x.units for x in m.recurrent),
        set=_units,
    ),
    Axis("seq_length", Count, "t{}", "length", set=_length),
    Axis(
        "shortest_length",
        Count,
        "from{}",
        None,
        "given",
        lambda m: min([m.seq_length, *m.lengths]),
        _shortest,
    ),
    Axis("steps", Count, "s{}"),
    Axis("logits", bool, _LOGITS, None, "given", lambda m: m.has_logits, _logits),
    Axis("dropout", _Rate, "dropout{:g}", None, "changed", set=_dropout),
    _of_layers("bias", "bias", bool, {False: "nobias"}),
    Axis("cudnn", bool, {False: "nocudnn"}, "cuDNN", "given"),
    Axis("precision", Precision, "{}", "precision", "given"),
    Axis("autocast", bool, {True: "autocast", False: "cast"}, "autocast"),
    Axis("batch_first", bool, {False: "timefirst"}, "layout"),
    Axis("mask", Mask, "mask.{}", "mask"),
    Axis("inference", bool, "inference", "inference"),
    Axis("feed", Feed, "{}", "feed"),
    Axis("deterministic", bool, "deterministic", "determinism"),
    Axis("read_loss", bool, {False: "noread"}, "loss reading"),
    Axis("memory_limit_gib", _Gib, "limit{:g}gib", "memory limit"),
    Axis("memory_fraction", _Share, "fraction{:g}", "memory fraction"),
    Axis("memory_growth", bool, "growth", "memory growth"),
    Axis("seed", Annotated[int, Meta(ge=0, lt=2**31)], "seed{}"),
]
AXES = {axis.key: axis for axis in _TABLE}
