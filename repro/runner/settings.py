"""How a run's attempts are made."""

import sys
from typing import Literal

import msgspec

from repro.analysis.evidence import Shown
from repro.cases.case import Case
from repro.common.versions import Pins, as_options
from repro.gpu.xids import KERNEL_LOG
from repro.outcomes.vocabulary import Framework, Signature
from repro.records.journal import Attempt, Opened
from repro.stacks.environment import Environments

Isolation = Literal["fork", "spawn"]
DEFAULT_ISOLATION: Isolation = "fork" if sys.platform == "linux" else "spawn"


class RunnerSettings(msgspec.Struct, frozen=True, kw_only=True):
    pythons: dict[Framework, str] = {}
    pins: Pins = ()
    required: list[Framework] = []  # asked for by name, so their absence is no skip
    isolation: Isolation = DEFAULT_ISOLATION
    core_dumps: bool = False
    seed: int | None = None  # for the models that have none
    capture: bool = False  # keep the tensors of the call in flight, in a watched program
    record: bool = False  # keep a watched program's model
    witness: str | None = None  # these two are as in a worker's Order
    chased: list[str] | None = None
    kernel_log: str = KERNEL_LOG
    require_reported: bool = False
    baseline: dict[str, list[Signature]] = {}  # known failures, by case
    accepted: list[str] = []  # known faults, by name
    rerun: list[str] = []  # the command, short of the case
    host: str | None = None  # how the controller calls this host
    every_host: bool = False
    every_case: bool = False  # even one that has enough steps for the bound

    @property
    def environments(self) -> Environments:
        return Environments(self.pythons, self.pins)

    @property
    def options(self) -> list[str]:
        """Those that give another command the same environments."""
        return [f"--python={name}={path}" for name, path in self.pythons.items()] + as_options(
            self.pins
        )


class Request(msgspec.Struct, frozen=True):
    """All that a process needs to take part in a run. Remote hosts get it instead of any file."""

    header: Opened
    settings: RunnerSettings
    cases: list[Case] = []  # those on offer; a search makes its own as it goes
    folder: str = ""  # the run's, where it was opened
    earlier: dict[str, list[Attempt]] = {}  # by case, when resuming
    shown: dict[str, list[Shown]] = {}  # by case, for a bound
    others: list[Case] = []  # of the matrix, which options have left out
