"""A small torch module and its input, drawn from the arguments of the modules and their helpers."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from ..draw import Draw, made, require

# Each argument, with its plainest value first.
OPTIONS = {
    "input_size": ("4", "1"),
    "hidden_size": ("3", "1", "16"),
    "num_layers": ("", "2", "3"),
    "bias": ("", "False"),
    "batch_first": ("", "True"),
    "dropout": ("", "0.5", "1.0"),
    "bidirectional": ("", "True"),
    "proj_size": ("", "2"),
    "nonlinearity": ("", '"relu"'),
    "dtype": ("", "torch.float64", "torch.bfloat16", "torch.float16"),
    "enforce_sorted": ("", "False"),
    "padding_value": ("", "-1.0"),
    "padding_side": ("", '"left"'),
    "total_length": ("", "7"),
}
PARAMETRIZED = {
    "weight_norm": "nn.utils.parametrizations.weight_norm(layer, {})",
    "orthogonal": "nn.utils.parametrizations.orthogonal(layer, {})",
    "spectral_norm": "nn.utils.parametrizations.spectral_norm(layer, {}, n_power_iterations=300)",
    "old_weight_norm": "nn.utils.weight_norm(layer, {})",
    "pruned": "torch.nn.utils.prune.l1_unstructured(layer, {}, 0.3)",
}
_MODULES = ("LSTM", "GRU", "RNN")
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def takes(function: str, argument: str) -> bool:
    """Whether a helper of the installed release has this argument."""
    return argument in inspect.signature(getattr(torch.nn.utils.rnn, function)).parameters


class Drawn(Draw):
    UNSUPPORTED = "" if RELEASE >= (2, 1) else "the laws need torch 2.1"
    CLEAN_UP = "torch.compiler.reset(); torch.cuda.is_initialized() and torch.cuda.synchronize()"
    has_cells = True

    def __getitem__(self, name: str) -> str:
        if name in ("num_layers", "batch_first", "dropout", "bidirectional") and self.is_cell:
            return ""
        if name == "dropout" and not self["num_layers"]:
            return ""
        if name == "proj_size" and (self.kind != "LSTM" or self["hidden_size"] == "1"):
            return ""
        if name == "nonlinearity" and not self.kind.startswith("RNN"):
            return ""
        value = self.pick(name, *OPTIONS[name], chance=0.15 if name == "input_size" else 0.35)
        require(value != "torch.float16" or self.has_float16)
        return value

    @property
    def has_float16(self) -> bool:
        return self.on_gpu or RELEASE >= (2, 3)

    @property
    def kind(self) -> str:
        cells = [f"{each}Cell" for each in _MODULES] * self.has_cells
        return self.pick("layer", *_MODULES, *_MODULES[1:], *cells, chance=0.65)

    @property
    def is_cell(self) -> bool:
        return self.kind.endswith("Cell")

    @property
    def is_half(self) -> bool:
        return "16" in self["dtype"]

    @property
    def parametrized(self) -> str:
        name = self.pick("parametrized", "", *PARAMETRIZED)
        require(name != "weight_norm" or hasattr(torch.nn.utils.parametrizations, name))
        require(name not in ("orthogonal", "spectral_norm") or not self.is_half)
        return name

    @property
    def weight(self) -> str:
        """The name of one."""
        return '"weight_hh"' if self.is_cell else f'"weight_{self.pick("weight", "hh", "ih")}_l0"'

    @property
    def place(self) -> dict[str, str]:
        return {"device": '"cuda"' * self.on_gpu, "dtype": self["dtype"]}

    def module(self, kind: str = "", **over: str) -> str:
        names = list(OPTIONS)[2:9]
        if kind.endswith("Cell"):
            names = ["bias", "nonlinearity"]
        named = {**{name: self[name] for name in names}, **self.place, **over}
        sizes = [named.pop(name, self[name]) for name in ("input_size", "hidden_size")]
        return made(f"nn.{kind or self.kind}", *sizes, **named)

    @property
    def is_batched(self) -> bool:
        return self.pick("batch", "3", "1", "none", chance=0.3) != "none"

    @property
    def axes(self) -> tuple[int, int]:
        """Of time, and of the rows."""
        return (1, 0) if (self["batch_first"] and self.is_batched) or self.is_cell else (0, 1)

    def randn(self, *sizes: str, layout: str = "") -> str:
        """With these sizes, laid out in memory in one of the ways that views give."""
        shape = [size for size in sizes if size]
        if layout == "transposed":
            return f"{made('torch.randn', *shape[::-1], **self.place)}.permute{tuple(range(len(shape)))[::-1]}"
        if layout == "strided":
            return made("torch.randn", *shape, "2", **self.place) + "[..., 1]"
        if layout == "expanded":
            return f"{made('torch.randn', shape[-1], **self.place)}.expand({', '.join(shape)})"
        return made("torch.randn", *shape, **self.place)

    def input(self, rows: str = "", length: str = "") -> str:
        rows = (rows or self.values["batch"]) if self.is_batched else ""
        length = "" if self.is_cell else length or self.pick("length", "5", "1", chance=0.1)
        sizes = (rows, length) if self.axes[0] else (length, rows)
        layout = self.pick("layout", "", "transposed", "strided", "expanded")
        return self.randn(*sizes, self["input_size"], layout=layout)

    @property
    def state_shapes(self) -> list[list[str]]:
        count = (
            ""
            if self.is_cell
            else str(int(self["num_layers"] or 1) * (1 + bool(self["bidirectional"])))
        )
        widths = [self["proj_size"] or self["hidden_size"], self["hidden_size"]]
        rows = self.values["batch"] if self.is_batched else ""
        return [[count, rows, width] for width in widths[: 1 + self.kind.startswith("LSTM")]]

    def _state(self) -> str:
        given = self.pick("state", "", "given", "given", "strided", chance=0.4)
        states = (
            [self.randn(*shape, layout=given) for shape in self.state_shapes] if given else ["None"]
        )
        return f"state = {', '.join(states)}"

    def _make(self) -> str:
        change = PARAMETRIZED.get(self.parametrized, "")
        steps = ["torch.manual_seed(seed)", f"layer = {self.module()}"]
        steps.append(change and change.format(self.weight))
        steps.append("return layer" + ".eval()" * (self["dropout"] == "0.5"))
        return "\n    ".join(["def make(seed=1):", *filter(None, steps)])

    def head(self) -> str:
        return "\n".join([
            "import copy, io, torch, torch.nn.utils.prune",
            "nn, R = torch.nn, torch.nn.utils.rnn; torch.manual_seed(0)",
            "torch.backends.cudnn.allow_tf32 = False" * (self.on_gpu and not self.is_half),
        ])  # fmt: skip

    def helpers(self) -> dict[str, Any]:
        return {
            "make": self._make,
            "state": self._state,
            "x": lambda: f"x = {self.input()}",
            "each": lambda: (
                "each = lambda f, v: v if v is None else tuple(map(f, v)) if isinstance(v, tuple) else f(v)"
            ),
            "gradients": lambda: (
                "gradients = lambda layer, result: torch.autograd.grad(sum(t.float().square().sum() for t in flat(result)), [*layer.parameters()])"
            ),
            "same": lambda: (
                f"""
                def same(got, wanted):
                    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
                    pairs = zip(*([t.detach().cpu().double() for t in flat(v)] for v in (got, wanted)))
                    off = torch.stack([(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in pairs]).max()
                    assert off < {0.05 if self.is_half else 1e-4}, f"off by {{off:.2g}}\""""
            ),
            "flat": lambda: (
                "flat = lambda v: sum(map(flat, v), []) if isinstance(v, (list, tuple)) else [] if v is None else [v]"
            ),
        }
