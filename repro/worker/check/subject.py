"""A layer or a network under test: run a builder's lines, and compare their results."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from ..frameworks.builder import Builder, Lines, block, execute, lines
from ..job import Array
from ..protocol import PROPERTIES, WITNESS_DATA, WITNESS_LINES, Stop
from ..tolerance import BOUNDS, Rounding
from ..training.trainer import Trainer

_CHUNK = 2**20  # values compared at once, since a full output can take gigabytes
_MARGIN, _DRAWS = 3, 3  # over the error of the rounded reference, and how often that is worked out
# Each as a script has it, and what it is a share of.
_MEASURES = {"abs({}).max()": "the largest entry", "(({}) ** 2).mean() ** 0.5": "the mean size"}


class Part(NamedTuple):
    """One of a test's results, and what it should be."""

    name: str
    right: Array  # with one row for each distinct row, if it has `axes`
    axes: Sequence[str] = ()  # their names
    kind: str = "output"  # or "gradient"
    kept: Array | None = None  # by distinct row and time step; elsewhere any finite value will do
    least_scale: float = 0.0
    has_kinks: bool = False  # rounding may flip a relu, which changes some gradients wholly
    rounded: Callable[[str, int], Array] | None = None  # `right` in a precision, by draw


def calibrated(work_out: Callable[[Rounding], list[Part]]) -> list[Part]:
    """The exact parts. Rounded ones are worked out only when an error is above the floor."""
    sample = lru_cache(None)(lambda precision, draw: work_out(Rounding(precision, draw)))

    def rounded(number: int, precision: str, draw: int) -> Array:
        return sample(precision, draw)[number].right

    return [p._replace(rounded=partial(rounded, n)) for n, p in enumerate(work_out(Rounding()))]


class Subject:
    """`before` are lines that a script would need. They have given `names`, or the trainer's."""

    def __init__(
        self,
        trainer: Trainer,
        builder: Builder,
        test: Lines,
        before: Lines | None = None,
        names: dict[str, Any] | None = None,
    ) -> None:
        self._trainer, self._builder, self._reporter = trainer, builder, trainer.reporter
        self._lines, self.names = (before or []) + test, execute(test, names or trainer.names)
        self._proved: Any = None
        self.results: list[Any] = []  # of the last call
        self._weights: list[Array] = []
        self._calls: list[dict[str, Array]] = []

    def define(self, more: Lines) -> None:
        self._lines, self.names = self._lines + more, execute(more, self.names)

    def prove(self, layers: list[Any], directions: list[int]) -> Subject:
        """From now on, require the proof that these layers run where they should."""
        self._proved = self._trainer.proving(self.names["run"], layers, directions)
        self._lines += self._builder.as_graph()
        return self

    def start(self, weights: list[Array]) -> None:
        self._weights, self._calls, self.results = weights, [], []
        self.names["set_weights"](list(weights))

    def run(self, data: dict[str, Array], deal: Array) -> None:
        """`data` holds the distinct rows."""
        self._calls.append(data)
        self.results, self._deal = [], deal
        if self._reporter.witness:  # beforehand, since the call may crash
            self._write_witness([], {})
        dealt = {name: rows[deal] for name, rows in data.items()}
        if not self._proved:
            self.results = self.names["run"](dealt)
            return
        self.results, proof = self._proved(dealt)
        doubt = proof.doubt(replace(self._builder.job, inference="gradient_0" not in data))
        if doubt:
            raise Stop("fallback", f"in the check, {doubt}")

    def result(self, number: int) -> Array:
        array: Array = self.names["numpy"](self.results[number])
        return array

    def require(self, property: str, where: str, condition: str, **arrays: Array) -> bool:
        """`condition` is on `results`, `data` and `file`. A script has it word for word."""
        data = {
            name: rows[self._deal] for name, rows in self._calls[-1].items() if "data" in condition
        }
        holds = eval(
            condition, {**self.names, "results": self.results, "data": data, "file": arrays}
        )
        if not holds:
            self._broke(property, where, condition, arrays)
        return bool(holds)

    def compare(self, property: str, number: int, part: Part, label: str = "") -> bool:
        """Every row. `label` starts the name under which the worst error is reported."""
        precision, got, right = self._builder.job.precision, self.result(number), part.right
        shape = (len(self._deal), *right.shape[1:]) if part.axes else right.shape
        if got.shape != shape:
            where = f"{part.name} has the shape {got.shape}, not {shape}"
            return self.require("shapes", where, f"tuple(results[{number}].shape) == {shape}")
        kept = np.ones(len(right), bool) if part.kept is None else part.kept
        kept = kept.reshape(kept.shape + (1,) * (right.ndim - kept.ndim))
        rows = self._deal if part.axes else np.arange(len(right))
        least = part.least_scale * np.array([1, 1 / 3]) + 1e-30
        scales = np.maximum(_sizes(right * kept), least)
        errors, index = _errors(got, right.astype("float32"), kept, rows)
        errors, (floor, ceiling) = errors / scales, BOUNDS[part.kind][precision]
        few = 1 + 4 / right.size**0.5  # the error of a few values is more a matter of chance
        ceiling, tolerances = (1 if part.has_kinks else ceiling) * few, np.full(2, floor)
        for draw in range(_DRAWS):
            if part.rounded and floor < errors.max() <= ceiling and (errors > tolerances).any():
                usual = _sizes((part.rounded(precision, draw) - right) * kept) / scales
                tolerances = np.clip(_MARGIN * few * usual, tolerances, ceiling)
        if (errors <= tolerances).all():
            self._reporter.measured(f"{label}{precision} {part.kind}", float(errors[0]))
            return True
        worst = int(errors[0] <= tolerances[0])
        tolerance = ceiling if not errors.max() <= ceiling else tolerances[worst]
        worst = int(errors[0] <= tolerance)
        measure, of = list(_MEASURES.items())[worst]
        at = ", ".join(f"{axis} {place}" for axis, place in zip(part.axes, index)) or index
        place = f" at {at}" * (right.size > 1)
        where = f"{part.name}{place} is off by {errors[worst]:.2g} of {of} in {precision}"
        dealt = '[file["rows"]]' * bool(part.axes)
        off = f'(numpy(results[{number}]) - file["right"]{dealt}) * file["kept"]{dealt}'
        condition = f"{measure.format(off)} <= {tolerance * scales[worst]:.3g}"
        arrays = {"right": right, "kept": kept}
        self._broke(property, f"{where} (tolerance {tolerance:.2g})", condition, arrays)
        return False

    def _broke(self, property: str, where: str, condition: str, arrays: dict[str, Array]) -> None:
        reporter = self._reporter
        reporter.broke(property, where)
        if reporter.witness and (reporter.chased is None or property in reporter.chased):
            said = f"wrong-result: {PROPERTIES[property]}: {where}"
            self._write_witness(block(f"if not ({condition}):", f"sys.exit({said!r})"), arrays)
            raise Stop("wrong-result", where)

    def _write_witness(self, verdict: Lines, arrays: dict[str, Array]) -> None:
        """The calls since `start`, as a script and the file that it reads."""
        builder, folder = self._builder, str(self._reporter.witness)
        stored: Any = {f"weight_{n}": each for n, each in enumerate(self._weights)}
        for number, data in enumerate(self._calls):
            stored.update({f"{number}.{name}": rows for name, rows in data.items()})
        np.savez(os.path.join(folder, WITNESS_DATA), **{**stored, **arrays, "rows": self._deal})
        calls = lines(f"""
            file = np.load(os.path.join(os.path.dirname(__file__), "{WITNESS_DATA}"))
            set_weights([file[name] for name in file if name.startswith("weight")])
            for call in range({len(self._calls)}):
                data = {{name: file[f"{{call}}.{{name}}"][file["rows"]] for name in {list(data)}}}
                results = run(data)""")
        with open(os.path.join(folder, WITNESS_LINES), "w", encoding="utf-8") as file:
            file.write(
                "\n".join(builder.imports() + builder.settings() + self._lines + calls + verdict)
            )


def _sizes(values: Array) -> Array:
    """The largest entry, and the root mean square."""
    return np.array([np.abs(values).max(), np.linalg.norm(values.ravel()) / values.size**0.5])


def _errors(got: Array, right: Array, kept: Array, rows: Array) -> tuple[Array, list[int]]:
    """Their sizes, and where the largest is. NaN is the worst, even where nothing is kept."""
    size, found, squares = max(1, _CHUNK * len(got) // got.size), [], 0.0
    for first in range(0, len(got), size):
        own = rows[first : first + size]
        difference = np.abs((got[first : first + size] - right[own]) * kept[own])
        row, *rest = index = np.unravel_index(np.argmax(difference), difference.shape)
        found.append((float(difference[index]), [int(row) + first, *map(int, rest)]))
        squares += float(np.vdot(difference, difference))
    largest, place = found[int(np.argmax([error for error, _ in found]))]
    return np.array([largest, (squares / got.size) ** 0.5]), place
