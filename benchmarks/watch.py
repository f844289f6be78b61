"""What the hook costs: `python -m benchmarks.watch [gpu] [FRAMEWORK]`.

A watched program makes a tiny step with the hook and without it, in turn, 5,000 times. The cost is
the median of the differences, which the machine's wandering does not reach.
"""

import statistics
import sys
import time


def added(with_hook, without):
    differences = []
    for _ in range(5000):
        times = []
        for step in (with_hook, without):
            began = time.perf_counter()
            step()
            times.append(time.perf_counter() - began)
        differences.append(times[0] - times[1])
    return f"{statistics.median(differences) * 1e6:.1f} µs"


def in_torch():
    import torch
    from torch.optim.optimizer import _global_optimizer_post_hooks

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = torch.nn.RNN(1, 1).to(device)
    x, state = torch.ones(1, 1, 1, device=device), torch.zeros(1, 1, 1, device=device)
    arguments = x, state, layer._flat_weights, True, 1, 0.0, True, False, False
    calls = torch._VF.rnn_tanh, torch.rnn_tanh
    steps = [lambda call=call: call(*arguments)[0].backward(x) for call in calls]
    by_hand = added(*steps)  # until an optimizer is seen, the weights are read to count steps
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    optimizer.step()
    forward = added(*(lambda call=call: call(*arguments) for call in calls))
    both = f"{added(*steps)}, or {by_hand} with no optimizer"
    (hook,) = _global_optimizer_post_hooks.values()
    step = added(lambda: hook(optimizer), lambda: None)
    print(f"cost: torch: a call {forward}, with its backward pass {both}; a step {step}")


def in_steps():
    import torch

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer, x = torch.nn.LSTM(128, 256).to(device), torch.ones(100, 32, 128, device=device)
    times = []
    for _ in range(100):
        began = time.perf_counter()
        layer(x)[0].sum().backward()
        float(layer.bias_ih_l0.grad[0])
        times.append(time.perf_counter() - began)
    print(f"cost: a step of a 256-unit LSTM takes {statistics.median(times) * 1e3:.1f} ms")


def in_training():
    """Prints the seconds of 600 steps of a model of 0.4 million weights."""
    import torch

    torch.set_num_threads(1)
    layer, x = torch.nn.LSTM(128, 256), torch.randn(20, 16, 128)
    optimizer, began = torch.optim.SGD(layer.parameters(), 1e-4), time.perf_counter()
    for _ in range(600):
        optimizer.zero_grad()
        layer(x)[0].sum().backward()
        optimizer.step()
    print(f"cost: 600 steps take {time.perf_counter() - began:.2f} s")


def in_tensorflow():
    import keras
    import tensorflow as tf
    from repro_worker.frameworks.tensorflow import watch

    layer, x = keras.layers.SimpleRNN(1, unroll=True), tf.ones((1, 1, 1))
    hooked, plain = (tf.function(lambda x: layer(x)).get_concrete_function(x) for _ in "12")
    del watch._noted[plain.graph]
    print("cost: TensorFlow: a graph with one call", added(lambda: hooked(x), lambda: plain(x)))


if sys.argv[1:2] == ["inside"]:
    globals()[f"in_{sys.argv[2]}"]()
else:
    from benchmarks.common import FRAMEWORKS, TIER, project
    from repro.stacks.environment import Environments

    for name in FRAMEWORKS:
        with project() as folder:
            command = Environments({}).named(name).interpreter, __file__, "inside", name
            printed = folder.repro("watch", "-m", TIER, "--no-check", "--", *command)
            print(printed.partition("cost: ")[2].splitlines()[0])
            if name == "torch":
                steps = [command[0], __file__, "inside", "steps"]
                for option in (["--no-check"], ["--no-check", "--capture"]):
                    printed = folder.repro("watch", "-m", TIER, *option, "--", *steps)
                    print(*option, printed.partition("cost: ")[2].splitlines()[0])
                for option in ("--results=plain", "--record", "--against=results"):
                    command = [*steps[:-1], "training"]
                    printed = folder.repro(
                        "watch", "-m", TIER, "--no-check", option, "--", *command
                    )
                    print(option, printed.partition("cost: ")[2].splitlines()[0])
                size = sum(f.stat().st_size for f in folder.folder.glob("results/*/record/*"))
                print(f"the record takes {size / 1e6:.0f} MB")
