"""A captured call: where a run keeps it, and the case that makes it again."""

import contextlib
import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.cases.vary import vary
from repro.common.errors import InputError
from repro.common.versions import release
from repro.records.journal import Attempt
from repro.watch.rebuild import layers_of
from repro.worker.frameworks import TRAITS, builder_of
from repro.worker.job import Job, Model
from repro.worker.protocol import NOT_FINITE, Call

CAPTURES = "captures"


def captures_of(run: Path, attempt: Attempt) -> Path:
    return run / CAPTURES / Path(attempt.id).name


def fatal_capture(run: Path, attempt: Attempt) -> Path | None:
    """None if there never was one, or it was pruned."""
    name = attempt.failed and attempt.watched and attempt.watched.capture
    path = captures_of(run, attempt) / Path(name).name if name else None
    return path if path and path.is_file() else None


def keep_fatal_call(run: Path, attempt: Attempt) -> None:
    """The other threads' and processes' calls go, and all those of a pass."""
    folder, fatal = captures_of(run, attempt), fatal_capture(run, attempt)
    if not fatal:
        shutil.rmtree(folder, ignore_errors=True)
    for path in folder.glob("*"):
        if path != fatal:
            path.unlink(missing_ok=True)


class Window(NamedTuple):
    """The last `rows` of the first `row_end` rows, and the same for time steps.

    Shrinking each number in turn closes in on the values that matter from both sides.
    """

    row_end: int
    rows: int
    time_end: int
    times: int
    steps: int = 1

    @property
    def row_range(self) -> range:
        return range(self.row_end)[-self.rows :]

    @property
    def time_range(self) -> range:
        return range(self.time_end)[-self.times :]

    def __str__(self) -> str:
        rows, times = self.row_range, self.time_range
        return f"rows {rows[0]} to {rows[-1]}, time steps {times[0]} to {times[-1]}"


@dataclass(frozen=True)
class CapturedCall:
    path: Path
    call: Call
    program: Case
    interpreter: str
    keras: str | None  # its release

    def lines(self, path: str) -> list[str]:
        """A script that makes the call again. `path` is an expression for its file."""
        call, arrays = self.call, self._arrays()
        settings, layer = json.loads(str(arrays.pop("settings"))), layers_of(call)[0]
        names = [name for name in arrays if not name.startswith("weight")]
        job = Job(
            call.framework,
            Model((layer,), seq_length=1, features=call.input_size),
            call.device,
            cudnn=call.cudnn or call.device == "cpu",
            precision=cast(Any, call.precision),  # which may be float64
            inference=not settings.get("train", call.training),
            autocast=call.autocast,
        )
        builder = builder_of(job, release(self.keras))
        # A stored configuration has all of a layer's options, and not only those of a case.
        made = 'keras.layers.deserialize(json.loads(str(file["settings"]))["layer"])' * (
            "layer" in settings
        )
        # float16 overflows in a backward pass by design.
        results = "results[:1]" if call.precision == "float16" else "results"
        return [
            "import json, os, sys",
            *builder.imports(),
            *builder.settings(),
            f"file = np.load({path})",
            *builder.layer_test(layer, call.input_size, names, made),
            'set_weights([file[name] for name in file if name.startswith("weight")])',
            f"results = run({{name: file[name] for name in {names!r}}})",
            f"if not all(each is None or np.isfinite(numpy(each)).all() for each in {results}):",
            f"    raise FloatingPointError({NOT_FINITE!r})",
        ]

    def whole(self) -> Window:
        rows, times = self._arrays()["x"].shape[:2]
        return Window(rows, rows, times, times)

    def case(self, data: Path | None = None) -> Case:
        code = "\n".join(self.lines("sys.argv[1]"))
        arguments = self.interpreter, "-c", code, str((data or self.path).absolute())
        job = Command(arguments=arguments, folder=str(self.path.parent.absolute()), watch=True)
        env = self.program.env | TRAITS[self.call.framework].script_variables
        name = data.stem if data else "captured-call"
        return replace(vary(replace(self.program, job=job), name=name), env=env)

    @contextlib.contextmanager
    def cut(self, window: Window) -> Iterator[Case]:
        """Its data lies beside the capture, and only for this long."""
        rows, times = window.row_range, window.time_range
        name = f"captured-call-b{rows[0]}.{rows[-1]}-t{times[0]}.{times[-1]}.npz"
        try:
            self.write(window, path := self.path.with_name(name))
            yield self.case(path)
        finally:
            path.unlink(missing_ok=True)

    def write(self, window: Window, path: Path) -> None:
        import numpy as np

        arrays, times = self._arrays(), window.time_range
        for name, array in arrays.items():
            if name != "settings" and not name.startswith("weight"):
                has_time = name in ("x", "mask") or (name == "gradient_0" and array.ndim == 3)
                array = array[window.row_range]
                arrays[name] = array[:, times] if has_time else array
        if "lengths" in arrays:
            arrays["lengths"] = (arrays["lengths"] - times[0]).clip(1, len(times))
        path.touch(0o600)
        np.savez(path, **arrays)

    def _arrays(self) -> dict[str, Any]:
        import numpy as np

        try:
            with np.load(self.path, allow_pickle=False) as file:
                return {
                    name: file[name]
                    for name in dict.fromkeys(["x", "settings", *file])
                    if re.fullmatch(r"[a-z]+(_\d+)?", name)
                }
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.path}: it is damaged ({error}); capture it again") from None
