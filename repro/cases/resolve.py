"""From one value for each key to a case: its job, id and limits, and whether it can run."""

import re
from pathlib import Path

from repro.cases.axes import apply_axes
from repro.cases.case import Case, Command, Limits, Training, digest
from repro.cases.model import Model
from repro.cases.settings import CommandSettings, ModelSettings, Settings
from repro.errors import InputError
from repro.vocabulary import Tier

DEFAULT_STALL = 180.0


def model_case(settings: ModelSettings, base: Model, tier: Tier, *, shipped: bool) -> Case:
    model = apply_axes(base, settings)
    eligible = settings.framework == "torch" or all(
        layer.cell != "rnn" and layer.activation == "tanh" for layer in model.recurrent
    )
    job = Training(
        framework=settings.framework,
        model=model,
        seed=settings.seed,
        cudnn=eligible if settings.cudnn is None else settings.cudnn,
        # Both frameworks let cuDNN use TF32 unless told otherwise.
        precision=settings.precision or ("tf32" if tier == "gpu" else "float32"),
        mask=settings.mask,
        read_loss=settings.read_loss,
        memory_limit_gib=settings.memory_limit_gib,
        memory_fraction=settings.memory_fraction,
        memory_growth=settings.memory_growth,
        check=settings.check,
        check_repeats=settings.check_repeats,
    )
    unsupported = _unsupported(job, tier)
    if job.cudnn and not eligible:
        unsupported = "Keras has no cuDNN path for a simple RNN or a relu activation"
    as_reported = all(
        getattr(model, key) == getattr(base, key) for key in ("layers", "batch_size", "seq_length")
    )
    name = settings.name or settings.model
    return Case(
        id=_id(name, _id_parts(settings, base, job), settings, tier),
        name=name,
        tier=tier,
        job=job,
        limits=Limits(
            total=settings.timeout or 3600 + 2 * model.steps,
            startup=settings.startup_timeout,
            stall=settings.stall_timeout or DEFAULT_STALL,
            check=settings.check_timeout,
        ),
        env=_env(settings),
        expect=settings.expect,
        reported=shipped and as_reported and not job.limits_memory and not unsupported,
        unsupported=unsupported,
    )


def command_case(settings: CommandSettings, folder: Path, tier: Tier) -> Case:
    if settings.name is None:
        raise InputError("missing key `name`, which a command needs")
    if settings.progress is not None:
        _check_progress(settings.progress)
    elif settings.steps:
        raise InputError("steps: cannot be counted without a progress pattern")
    # Without a pattern any output is progress, but a quiet program is fine unless a limit is set.
    stall = settings.stall_timeout or (DEFAULT_STALL if settings.progress else None)
    return Case(
        id=_id(settings.name, [], settings, tier),
        name=settings.name,
        tier=tier,
        job=Command(
            arguments=settings.command,
            folder=str(folder),
            progress=settings.progress,
            steps=settings.steps,
        ),
        limits=Limits(
            total=settings.timeout or 3600 + 2 * (settings.steps or 0),
            startup=settings.startup_timeout if stall else None,
            stall=stall,
            check=0,
        ),
        env=_env(settings),
        expect=settings.expect,
    )


def _check_progress(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise InputError(f"progress: not a regular expression: {error}") from None
    if not groups:
        raise InputError(r"progress: needs a group around the step number, as in 'step (\d+)'")


def _unsupported(job: Training, tier: Tier) -> str | None:
    layers = job.model.recurrent
    if job.memory_limit_gib and job.memory_fraction:
        raise InputError("memory_limit_gib: give this or memory_fraction, not both")
    if tier == "cpu" and (job.limits_memory or job.memory_growth or job.precision == "tf32"):
        return "GPU memory settings and TF32 do not exist on a CPU"
    if job.framework == "tensorflow":
        if any(layer.num_layers > 1 for layer in layers):
            return "Keras cannot fuse several layers into one call"
        if job.memory_growth and job.limits_memory:
            return "TensorFlow cannot combine memory growth with a limit"
    elif job.memory_growth:
        return "torch has no memory growth setting"
    elif job.mask == "empty-row":
        return "torch cannot pack an empty sequence"
    elif any(layer.cell != "rnn" and layer.activation == "relu" for layer in layers):
        return "torch has no relu LSTM or GRU"
    return None


def _id_parts(settings: ModelSettings, base: Model, job: Training) -> list[str]:
    """The shape always, and the other axes where they are set."""
    model = job.model
    parts = [
        job.framework,
        settings.cell,
        settings.activation,
        model.depth != base.depth and f"d{model.depth}",
        model.input_size != base.input_size and f"e{model.input_size}",
        f"b{model.batch_size}",
        f"u{model.units_label}",
        f"t{model.seq_length}",
        f"s{model.steps}",
        settings.logits is not None and ("logits" if settings.logits else "probabilities"),
        settings.cudnn is False and "nocudnn",
        settings.precision,
        job.mask != "none" and f"mask.{job.mask}",
        not job.read_loss and "noread",
        job.memory_limit_gib and f"limit{job.memory_limit_gib:g}gib",
        job.memory_fraction and f"fraction{job.memory_fraction:g}",
        job.memory_growth and "growth",
        job.seed and f"seed{job.seed}",
    ]
    return [part for part in parts if isinstance(part, str)]


def _id(name: str, parts: list[str], settings: Settings, tier: Tier) -> str:
    if not name.isprintable():
        raise InputError(f"name: {name!r} holds a control character")
    env = _env(settings)
    if len(env) <= 2 and all(re.fullmatch(r"\w{0,8}", value) for value in env.values()):
        parts = parts + [f"{key}.{value}" for key, value in sorted(env.items())]
    else:
        parts = [*parts, f"env{digest(env)[:6]}"]
    return "-".join([name, *parts, tier])


def _env(settings: Settings) -> dict[str, str]:
    if "CUDA_VISIBLE_DEVICES" in settings.env:
        raise InputError("env: the lease sets CUDA_VISIBLE_DEVICES; set it for the run instead")
    return {key: str(value) for key, value in settings.env.items()}
