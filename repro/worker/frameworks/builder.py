"""Turn a job into the lines that a user would write. The worker runs them, and scripts print them.

A builder imports no framework, so the host can use it too. Lines for a test define `set_weights`,
`run(data)`, which gives a list of tensors, and `numpy(tensor)`. `data` is laid out as in a capture:
`x`, and perhaps `mask`, `state_N` and `gradient_N`, each with its rows first.
"""

from __future__ import annotations

import itertools
import linecache
import os
import textwrap
from typing import Any, Collection, Iterable, List

from ..job import Array, Job, Layer, Weights

Lines = List[str]
NEWEST = (99,)
POSSIBLE_LOSS = 'if not 0 <= loss < np.inf: sys.exit("wrong-result: the loss is impossible")'
OPTIMIZERS = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "SGD"}
_numbers = itertools.count(1)


def execute(code: Lines, names: dict[str, Any]) -> dict[str, Any]:
    """`names`, with what the lines define. A traceback shows the lines."""
    path = os.path.join(os.path.dirname(__file__), f"built-{next(_numbers)}")
    source, names = "\n".join([*code, ""]), {"__name__": "built", **names}
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    exec(compile(source, path, "exec"), names)
    return names


def call(function: str, *arguments: object, **named: tuple[object, object]) -> str:
    """Each keyword has a value and its default, and is left out if they are equal."""
    words = [f"{key}={value!r}" for key, (value, usual) in named.items() if value != usual]
    return f"{function}({', '.join([*map(str, arguments), *words])})".replace("'", '"')


def lines(text: str) -> Lines:
    """Without the text's margin, and without the lines that came out empty."""
    return [line for line in textwrap.dedent(text).splitlines() if line.strip()]


def block(head: str, *body: str) -> Lines:
    return [head, *("    " + line for line in body if line)]


def numbered(names: Iterable[str], kind: str) -> list[str]:
    return sorted(name for name in names if name.startswith(kind))


class Builder:
    """`keras` is the release of Keras that will run the lines."""

    def __init__(self, job: Job, keras: tuple[int, ...] = NEWEST) -> None:
        self.job, self.model, self.keras = job, job.model, keras

    def imports(self) -> Lines:
        raise NotImplementedError

    def settings(self) -> Lines:
        """What the backend's `configure` does, as today's releases spell it."""
        raise NotImplementedError

    def layers(self) -> Lines:
        """Define `layers`, with one for each layer of the model."""
        raise NotImplementedError

    def connected(self) -> Lines:
        """After `layers`: the model that they make."""
        raise NotImplementedError

    def training(self) -> Lines:
        """After `connected`: the loss and the optimizer."""
        raise NotImplementedError

    def loop(self, needs_possible_loss: bool) -> Lines:
        """After `training` and `batches`: make the job's steps, and print each."""
        raise NotImplementedError

    def proof(self) -> Lines:
        """After `training` and `batches`: set `through_cudnn`."""
        raise NotImplementedError

    def layer_test(self, layer: Layer, width: int, names: Collection[str], made: str = "") -> Lines:
        """One recurrent layer, or else what the expression `made` gives. `names` are the data's.

        It gives the output and the states. With gradients in the data, it then gives those of
        the input, the states and the weights.
        """
        raise NotImplementedError

    def network_test(self, training: bool) -> Lines:
        """After `layers`. It gives each layer's output, and `set_weights` resets the states."""
        raise NotImplementedError

    def prediction_test(self) -> Lines:
        """After `connected`. It gives the model's answer, through the call that users make."""
        raise NotImplementedError

    def weight_access(self) -> Lines:
        """After `whole`: define `set_weights`, and `weights()`, which gives them as arrays."""
        raise NotImplementedError

    def one_step(self) -> Lines:
        """After `weight_access`: define `train(x, y)`, which gives the loss, and `gradients(before)`."""
        raise NotImplementedError

    def step_test(self) -> Lines:
        """After `weight_access`, with plain descent. It gives the loss and the weights' gradients."""
        test = """
            def run(data):
                before = weights()
                for _ in range(20):  # float16 skips steps until its loss scale fits
                    set_weights(list(before))
                    loss = train(data["x"], data["y"])
                    if any((a != b).any() for a, b in zip(before, weights())): break
                return [np.ravel(loss), *gradients(before)]"""
        if self.job.inference:
            test = 'run = lambda data: [np.ravel(train(data["x"], data["y"]))]'
        return ["numpy = np.asarray", *self.one_step(), *lines(test)]

    def update_test(self) -> Lines:
        """After `weight_access`. It gives the weights after a step with `pattern` as gradients."""
        raise NotImplementedError

    def as_graph(self, function: str = "run") -> Lines:
        """Compile a function, where the framework compiles its training step."""
        return []

    def own_weights(self, layer: Layer, weights: Weights, gradient: bool = False) -> list[Array]:
        """From the reference's layout to the framework's."""
        return [weight for group in weights for weight in group]

    def own_states(self, states: list[Array]) -> list[Array]:
        """From the reference's: by kind, and in each by row, layer and direction, and unit."""
        return states

    def reference_weights(self, layer: Layer, own: list[Array]) -> Weights:
        """The way back, for a recurrent layer."""
        size = len(own) // (layer.num_layers * layer.directions)
        return [own[first : first + size] for first in range(0, len(own), size)]

    def reference_states(self, layer: Layer, own: list[Array]) -> list[Array]:
        return own

    def whole(self) -> Lines:
        return self.layers() + self.connected() + self.training()

    def batches(self) -> Lines:
        """Define `batch(step)`, with data of the same kind as the worker's."""
        model, rows, mask = self.model, self.model.batch_size, self.job.mask
        width, lengths = model.layers[-1].width, list(model.lengths)
        length = f"{lengths}[step % {len(lengths)}]" if lengths else model.seq_length
        x = f'random.randn({rows}, {length}, {model.features}).astype("float32")'
        if not model.features:
            x = f'random.randint(1, {model.layers[0].vocabulary}, ({rows}, {length}), "int64")'
        times = "np.arange(x.shape[1])" + ("[::-1]" if mask == "left" else "")
        kept = f"np.linspace(x.shape[1], {int(mask != 'empty-row')}, {rows})[:, None]"
        places = f"*x.shape[:{1 + model.loss_at_every_step}]"
        y = {
            "mse": f"random.rand({places}, {width})",
            "binary-crossentropy": f"random.rand({places}, {width}).round()",
            "categorical-crossentropy": f"(random.randint(0, {width}, ({places}, 1)) == np.arange({width}))",
        }[model.loss]
        return lines(f"""
            def batch(step, random=np.random.RandomState({self.job.seed})):
                x = {x}
                {f"x[{times} >= {kept}] = 0  # padding" * (mask != "none")}
                return x, {y}.astype("float32")""")

    def _outputs(self, each: bool) -> tuple[list[str], str]:
        """The variable for the input and for each layer's output, and the line that returns."""
        names = [f"x{number}" if each else "x" for number in range(1, len(self.model.layers) + 1)]
        return ["x", *names], f"return [{', '.join(names)}]" if each else "return x"
