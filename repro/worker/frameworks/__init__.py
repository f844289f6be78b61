"""One folder per framework. Nothing outside it may branch on that framework's name."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any, cast

from ..job import FRAMEWORKS, Job
from .builder import Builder


@dataclass(frozen=True)
class Traits:
    title: str  # its name in prose
    package: str  # the one that computes, whose builds are in builds.toml
    # Both are by feature, as cases/support.py finds them, with the reason as users read it.
    lacks: dict[str, str]
    lacks_in_cudnn: dict[str, str] = field(default_factory=dict)
    by_default: bool = True  # it runs where a case names no framework
    also_needs: dict[str, str] = field(default_factory=dict)  # packages, with version specifiers
    variables: dict[str, str] = field(default_factory=dict)  # that its workers need
    uses_keras: bool = False
    tells_of_backward: bool = True  # under `watch`, outside a compiled graph
    cudnn_on_windows: str = ""  # how to get it, where no wheel brings it
    on_windows: str = ""  # what `repro setup` says there
    # For triage: the lines that make a change of changes.toml. {value} is replaced.
    lines: dict[str, list[str]] = field(default_factory=dict)
    describes_itself: tuple[str, ...] = ()  # Python's arguments for what its issue form asks
    # In units of one direction's output, for a layer with one direction and with two.
    workspace: tuple[int, int] = (0, 0)
    copies_in_backward: bool = False  # of a layer's input and of its output's gradient
    reserves_in_inference: bool = False
    # MiB of a card that it leaves unused, from each compute capability on; and under 2 GiB.
    held_back: dict[int, int] = field(default_factory=lambda: {0: 0})
    held_back_of_small_cards: int = 0
    takes_its_limit: bool = False  # it allocates all of a memory limit as it starts

    @property
    def script_variables(self) -> dict[str, str]:
        """Without those that only the suite's forking needs."""
        return {name: value for name, value in self.variables.items() if name.startswith("KERAS")}

    @property
    def packages(self) -> set[str]:
        """Those whose release is a part of its stack."""
        own = {self.package, *self.also_needs}
        return own | {"keras"} if self.uses_keras else own


def folder_of(framework: str) -> str:
    return framework.replace("-", "_")


def load_part(framework: str, module: str) -> Any:
    """Any part but `traits` and `build` imports the framework itself."""
    return importlib.import_module(f".{folder_of(framework)}.{module}", __package__)


def builder_of(job: Job, *keras: tuple[int, ...]) -> Builder:
    return cast("Builder", load_part(job.framework, "build").Builder(job, *keras))


TRAITS: dict[str, Traits] = {name: load_part(name, "traits").TRAITS for name in FRAMEWORKS}
