"""A diagnosis as text, as JSON, and as a matrix that reproduces its shape."""

import msgspec
import tomli_w

from repro.cases.memory import estimate, parameter_count
from repro.cases.model import Activation
from repro.cases.written import as_table
from repro.diagnosis.diagnose import Diagnosis
from repro.diagnosis.shapes import Shape, model_of
from repro.diagnosis.signatures import causes
from repro.wording import labelled, size


def as_json(diagnosis: Diagnosis) -> dict[str, object]:
    shape = diagnosis.shape
    return {
        "cause": diagnosis.cause,
        "confidence": diagnosis.confidence,
        **msgspec.structs.asdict(causes()[diagnosis.cause]),
        "evidence": diagnosis.evidence,
        "shape": shape and shape[0],
        "estimated_bytes": shape and estimate(model_of(*shape), "tensorflow").total,
    }


def as_text(diagnosis: Diagnosis) -> str:
    cause = causes()[diagnosis.cause]
    rows = [
        ("cause", f"{diagnosis.cause}: {cause.meaning} ({diagnosis.confidence} confidence)"),
        ("evidence", "\n".join(diagnosis.evidence)),
        ("try", cause.advice),
        *(_shape_rows(*diagnosis.shape) if diagnosis.shape else []),
    ]
    return labelled(rows)


def _shape_rows(shape: Shape, activation: Activation) -> list[tuple[str, str]]:
    model = model_of(shape, activation)
    needed = estimate(model, "tensorflow")
    per_step = needed.reserve + needed.workspace + needed.activations
    memory = [
        f"an estimated {size(needed.total)} for this call alone, in float32:",
        f"  {size(needed.weights)} of weights ({parameter_count(model):,} parameters)",
        f"  {size(needed.reserve)} that cuDNN keeps for the backward pass",
        f"  {size(needed.workspace)} of workspace",
        f"  {size(needed.activations)} of inputs, outputs and their gradients",
        f"  {size(needed.total - needed.weights - per_step)} of optimizer state and CUDA context",
    ]
    if per_step > 10 * needed.weights:
        memory.append(
            f"The middle three grow with sequence length x batch size: "
            f"{size(per_step / shape.seq_length)} for each of {shape.seq_length:,} time steps.\n"
            "So it is the sequence length, not the parameter count, that fills the card."
        )
    if shape.directions == 1:
        memory.append("A Keras Bidirectional layer makes two such calls, and keeps both reserves.")
    return [
        (
            "shape",
            f"{shape.cell.upper()}: layers {shape.num_layers}, directions {shape.directions}, "
            f"input {shape.input_size:,}, units {shape.units:,}, "
            f"length {shape.seq_length:,}, batch {shape.batch_size:,}",
        ),
        ("memory", "\n".join(memory)),
    ]


def as_matrix(shape: Shape, activation: Activation) -> str:
    cpu = {"steps": 2, "batch_size": min(shape.batch_size, 2), "units": min(shape.units, 32)}
    return tomli_w.dumps(
        {
            "title": "The shape of a failed cuDNN call",
            "models": {"from-log": as_table(model_of(shape, activation))},
            "cases": [{"model": "from-log", "steps": 200, "cpu": cpu}],
        }
    )
