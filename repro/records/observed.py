"""All that is known of an attempt once it is over."""

from dataclasses import dataclass, field

from repro.outcomes.endings import Limit
from repro.records.journal import GpuReadings, Sample, Watched
from repro.worker.protocol import Broken, Call, Phase, Proof, Stopped


@dataclass
class Told:
    """What a process has said of its work."""

    steps: int = 0
    confirmed_steps: int = 0
    counted_steps: int = 10**18  # of a progress pattern's, those that were seen to be made
    phase: Phase = "startup"
    proof: Proof | None = None
    first_loss: float | None = None
    last_loss: float | None = None
    errors: dict[str, float] = field(default_factory=dict)
    broken: list[Broken] = field(default_factory=list)
    trying: Broken | None = None  # the model that a law last began
    samples: list[Sample] = field(default_factory=list)
    stopped: Stopped | None = None
    finished: bool = False
    watched: Watched | None = None
    calls: list[Call] = field(default_factory=list)
    loaded: dict[str, list[str]] | None = None  # files of replaced packages, if it could tell


@dataclass(frozen=True)
class Exited:
    code: int  # negative for a signal


@dataclass(frozen=True)
class TimedOut:
    limit: Limit
    seconds: float
    stopped_by: int | None = None  # a signal that had stopped it


@dataclass(frozen=True)
class CutOff:
    """We ended it for reasons of our own: an interruption, or the time budget."""

    reason: str


@dataclass(frozen=True)
class Lost:
    """Nobody saw how it ended."""

    reason: str


End = Exited | TimedOut | CutOff | Lost


@dataclass(frozen=True)
class Squeeze:
    """The card had room for the case's estimate, but not for the margin on it."""

    estimate: int
    free: int
    is_demanded: bool = False  # so lacking room is no excuse


@dataclass(frozen=True)
class Observed:
    end: End
    told: Told
    output: bytes = b""
    evidence: bytes | None = None  # the output before our own signals, if we sent any
    seconds: float = 0.0
    gpu: GpuReadings | None = None
    survived: bool = False  # part of it outlived SIGKILL
    may_stop_early: bool = False  # it was given a share of a time budget
    wrong_release: str | None = None  # why what loaded is not what --with asked for
    squeeze: Squeeze | None = None
    records: bool = False  # it was to make a record

    @property
    def own_output(self) -> bytes:
        return self.output if self.evidence is None else self.evidence
