"""What Keras's training needs of TensorFlow: the device, datasets and the proof."""

from __future__ import annotations

import ctypes
import os
import random
import sys
from typing import Any, Callable, Sequence

import tensorflow as tf

from ...job import Array, Job
from ...protocol import Stop
from ...training.reporter import Reporter
from ...training.trainer import ProvedRun, Run, State
from ..keras.train import KERAS_3, KerasTrainer, configure_keras
from .proof import CudnnTrace

_LAZY_OPERATIONS = ("flat_map", "from_generator", "from_tensors", "prefetch")


class Trainer(KerasTrainer):
    LAZY_IMPORTS = tuple(f"tensorflow.python.data.ops.{name}_op" for name in _LAZY_OPERATIONS)

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self.trace = CudnnTrace(job, sum(layer.directions for layer in job.model.recurrent))
        super().__init__(job, reporter)
        # Made once, since each new dataset is another graph.
        self._steps: dict[bool, Sequence[int]] = {False: (), True: ()}
        made = self.builder.dataset("map(batch, steps[held_out])")
        self._copying: tuple[Any, Any] | None = None
        names = {"tf": tf, "batch": self.batches.__getitem__, "steps": self._steps}
        self._datasets = {each: eval(made, {**names, "held_out": each}) for each in self._steps}

    @classmethod
    def configure(cls, job: Job) -> None:
        if job.tier == "gpu":
            _configure_gpu(job)
        cls.allow_tf32(job.precision != "float32")
        if job.deterministic:
            os.environ["TF_DETERMINISTIC_OPS"] = "1"  # before 2.8, the only switch
            getattr(tf.config.experimental, "enable_op_determinism", bool)()
        random.seed(job.seed)
        tf.random.set_seed(job.seed)
        configure_keras(job, "tensorflow")

    @staticmethod
    def allow_tf32(allowed: bool) -> None:
        # Releases without the switch predate TF32.
        getattr(tf.config.experimental, "enable_tensor_float_32_execution", bool)(allowed)

    def _watching(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return self.trace.watching(step)

    def _mark(self, answer: Any) -> Any:
        answer = tf.cast(answer, "float32")
        return answer if len(answer.shape) == 2 else tf.reduce_mean(answer, 1)

    def save(self) -> State:
        self._copying = self._copying or self._copying_graphs()
        return State(*self._copying[0]())

    def restore(self, state: State) -> None:
        assert self._copying
        self._copying[1](*state.whole)

    def _copying_graphs(self) -> tuple[Any, Any]:
        """One call each, since an eager operation for every variable would be slow."""
        variables = [each.value if KERAS_3 else each for each in self._variables()]

        def save() -> Any:
            whole = [tf.identity(each.read_value()) for each in variables]
            weights = whole[: len(self.network.trainable_weights)]
            return tf.concat([tf.reshape(each, [-1]) for each in weights], 0), whole

        def restore(*whole: Any) -> None:
            for variable, saved in zip(variables, whole):
                variable.assign(saved)

        specs = [tf.TensorSpec(each.shape, each.dtype) for each in variables]
        return (
            tf.function(save, autograph=False).get_concrete_function(),
            tf.function(restore, autograph=False).get_concrete_function(*specs),
        )

    def differences(self, answers: Sequence[list[Any]], weights: Sequence[Any], start: Any) -> Any:
        return _differences(*map(tf.stack, answers), *weights, start)

    def numbers(self, tensor: Any) -> list[float]:
        return list(tensor.numpy().tolist())

    def _proved_step(self, data: Any) -> None:
        if self.reporter.steps:  # it is the same graph
            self._logs = self._function(data)
            return
        with self.trace.first_call():
            self._logs = self._function(data)
            first_loss = self.mean_loss()
        self.reporter.proved(self.trace.proof(self.network), first_loss)

    def _dataset(self, steps: Sequence[int], validation: bool) -> Any:
        self._steps[validation] = steps
        return self._datasets[validation]

    def proving(self, run: Run, layers: list[Any], directions: list[int]) -> ProvedRun:
        """As a graph: eager Keras answers a cuDNN error by quietly not using cuDNN."""
        trace = CudnnTrace(self.job, sum(directions))
        graph: list[Any] = []

        def spec(name: str, array: Array) -> Any:
            rows, second, *rest = array.shape
            any_length = name in ("x", "mask", "gradient_0")
            return tf.TensorSpec([rows, None if any_length else second, *rest], array.dtype)

        def proved(data: dict[str, Array]) -> Any:
            if not graph:
                specs = {name: spec(name, array) for name, array in data.items()}
                graph.append(tf.function(trace.watching(run), [specs], autograph=False))
            with trace.first_call():
                results = graph[0](data)
            return results, trace.proof(layers[-1])

        return proved

    def synchronize(self) -> None:
        # The loss is known before the backward pass ends; the weights are not.
        for weight in self.network.trainable_weights:
            weight.numpy()

    def device_bytes(self) -> int | None:
        config = tf.config.experimental
        if self.job.tier == "cpu" or not hasattr(config, "get_memory_info"):
            return None
        return int(config.get_memory_info("GPU:0")["current"])


@tf.function(  # type: ignore[untyped-decorator]
    input_signature=[tf.TensorSpec([None] * rank) for rank in (3, 3, 1, 1, 1)], autograph=False
)
def _differences(one: Any, other: Any, weights: Any, others: Any, start: Any) -> Any:
    # The sum keeps a NaN, which a maximum may pass over.
    apart = tf.reduce_max(abs(one - other), [1, 2]) + 0 * tf.reduce_sum(one - other, [1, 2])
    norms = [tf.norm(each) for each in (weights - others, weights - start, start)]
    return tf.concat([apart, [tf.reduce_max(abs(one)), *norms]], 0)


def _configure_gpu(job: Job) -> None:
    config = tf.config.experimental
    gpus = config.list_physical_devices("GPU")
    if not gpus:
        raise Stop("fallback", f"TensorFlow {tf.__version__} cannot see the GPU")
    if job.memory_growth:
        config.set_memory_growth(gpus[0], True)
    limit = (job.memory_limit_gib or job.memory_fraction) and job.memory_limit(_card_bytes())
    if limit:
        # TensorFlow 2.22 rounds its first block up to 2 MiB, and once past its limit has none.
        mebibytes = max(2, limit // 2**21 * 2)
        config.set_virtual_device_configuration(
            gpus[0], [config.VirtualDeviceConfiguration(memory_limit=mebibytes)]
        )


def _card_bytes() -> int:
    """TensorFlow has started CUDA by now, but tells nobody the card's size."""
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    size = ctypes.c_size_t()
    if cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0):
        raise Stop("error", "CUDA does not give the card's size, which a memory limit needs")
    return size.value
