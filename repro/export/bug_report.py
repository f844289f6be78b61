"""A Markdown bug report, with user and host names removed."""

import contextlib
import getpass
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from repro.analysis.rates import ASSUMPTION, Exposure
from repro.analysis.worth import telling_failure
from repro.cases.axes import AXES
from repro.cases.case import Case
from repro.cases.variables import starred
from repro.common.versions import by_name
from repro.common.wording import counted, labelled
from repro.diagnosis.known_faults import known_faults
from repro.export.trial import ScriptTrial
from repro.outcomes.vocabulary import causes
from repro.records.journal import Attempt
from repro.report import text, triage
from repro.report.rendering import render
from repro.store.state import Triage
from repro.worker.frameworks import TRAITS
from repro.worker.protocol import WITNESS_DATA

_HOME = re.compile(
    r"((?:/home|/Users|[A-Za-z]:(?:\\+|/)Users)[\\/]+)([^\\/\n\"']+?)(?=[\\/\"'\n]|$)"
)
_HOST_LINE = re.compile(r"(?:for host|hostname): (\S+)")
_VARIABLES = re.compile(r"^VARIABLES = .*", re.M)  # whose library paths only the file keeps exactly
# Logins and hosts that name nobody, and that a vendor needs to read as the words they are.
_IMPERSONAL = {"ubuntu", "debian", "fedora", "centos", "rocky", "linux", "nvidia", "cuda", "gpu"}
_UUID = re.compile(r"GPU-[0-9a-f]{8}-[0-9a-f-]{27}")


_VERBS = {
    "crashed": "crashes",
    "hung": "hangs",
    "wrong-result": "gives a wrong result",
    "leaked": "leaks memory",
    "fallback": "falls back",
    "lost": "takes the machine down",
}


@dataclass(frozen=True)
class Material:
    case: Case
    attempts: Sequence[Attempt]
    exposure: Exposure
    model: Case | None = None  # that the script runs
    script: str | None = None
    trial: ScriptTrial | None = None
    triage: Triage | None = None
    bisect: str | None = None
    differences: Sequence[str] = ()  # between a rebuilt call and the program's
    edges: Sequence[str] = ()  # the sizes at which it stops failing
    tried_data: bool = False  # the captured call was replayed
    needs_data: bool = False  # only that fails alike
    has_data: bool = False  # so the script replays that
    has_expected: bool = False  # the script reads its weights, inputs and right answers from a file

    @property
    def is_alike(self) -> bool:
        return bool(self.trial and self.trial.alike)

    @property
    def is_flaky(self) -> bool:
        return self.exposure.failures < self.exposure.attempts

    @property
    def failure(self) -> Attempt | None:
        return telling_failure(self.attempts)

    @property
    def subject(self) -> Case:
        """A program's rebuilt call stands for it only if that fails alike."""
        return self.model if self.model and self.is_alike and not self.has_data else self.case


def bug_report(known: Material) -> str:
    """In the order, and under the headings, of its framework's issue form."""
    job = known.model and known.model.training
    # Scrubbed before they are escaped, which would hide names from the search.
    trial, failure = known.trial or ScriptTrial(), known.failure
    clean = Scrubber([*known.attempts, *trial.attempts]).clean
    seen = {attempt.signature: attempt for attempt in known.attempts if attempt.failed}
    is_rebuilt = bool(known.script and not known.case.training)
    # One rate: that of what the reader can run, where it stands for a program.
    has_rate = failure and not (is_rebuilt and trial.alike)
    return render(
        "bug_report.md",
        "repro.export",
        title=clean(title(known)),
        keras=job and TRAITS[job.framework].uses_keras,
        case=known.subject,
        is_rebuilt=is_rebuilt,
        data_file="call.npz" if known.has_data else known.has_expected and WITNESS_DATA,
        differences=known.differences if is_rebuilt and not known.has_data else [],
        blame=failure and clean(": ".join(blame(known, failure))),
        script=known.script and _VARIABLES.sub(lambda line: clean(line[0]), known.script),
        tried=clean(tried(known, with_counts=not has_rate)),
        failures=[clean(_observed(each, with_output=not trial.output)) for each in seen.values()],
        stacks=sorted({clean(str(attempt.stack)) for attempt in known.attempts if attempt.ran}),
        rate=has_rate and f"{known.exposure}. {ASSUMPTION}",
        edges=known.edges,
        blocking=trial.blocking,
        output=clean(trial.output),
        logged_call=clean(trial.logged_call),
        backtrace=clean(trial.backtrace),
        environment=clean(trial.environment),
        triage=known.triage and clean(triage.for_a_vendor(known.triage)),
        bisect=known.bisect and clean(known.bisect),
    )


def title(known: Material) -> str:
    job, failure = known.subject.training, known.failure
    subject = "a program" if failure else "A program"
    if job:
        sizes = ", ".join(
            f"{noun} {AXES[key].read(job):,}"
            for noun, key in [("batch", "batch_size"), ("length", "seq_length"), ("units", "units")]
        )
        subject = f"{TRAITS[job.framework].title} {job.model.recurrent[0].type.upper()} ({sizes})"
    if not failure:
        return f"{subject}: a test case"
    stack, verb = failure.stack, _VERBS.get(failure.outcome, "fails")
    ending = f" with {failure.ending}" if failure.outcome == "crashed" else ""
    where = f"on {stack.gpu}" if stack.gpu else "on the CPU"
    if stack.gpu and stack.cudnn:
        where += f" with cuDNN {stack.cudnn}"
    meaning = f": {causes()[failure.cause].meaning}" if failure.cause != "unknown" else ""
    return f"{blame(known, failure)[0]}: {subject} {verb}{ending} {where}{meaning}"


def blame(known: Material, failure: Attempt) -> tuple[str, str]:
    """The package and its release, and how that is known."""
    stack, framework = failure.stack, failure.stack.framework_name or "the framework"
    package = TRAITS[framework].package if framework in TRAITS else framework
    own = f"{package} {stack.release or ''}".strip()
    parts = {"keras": f"Keras {stack.keras}", "cudnn": f"cuDNN {stack.cudnn}", "framework": own}
    parts |= {"driver": f"NVIDIA driver {stack.driver}", "card": str(stack.gpu)}
    if known.triage and (found := known.triage.conclusion).blame in parts:
        stopping = [
            e.value for e in known.triage.experiments if (e.change, e.verdict) == ("with", "stops")
        ]
        is_keras = found.blame == "framework" and "keras" in by_name(stopping)
        return parts["keras" if is_keras else found.blame], found.reason
    for fault in filter(None, map(known_faults().get, failure.known_faults)):
        if (
            fault.basis == "reproduced"
            and stack.keras
            and any("keras" in each for each in fault.when)
        ):
            return parts["keras"], f"it resembles a known fault. {fault.title}"
    with_keras = f" with Keras {stack.keras}" if stack.keras else ""
    return (
        own + with_keras,
        "this is where it fails; no experiment has shown which part is at fault",
    )


def tried(known: Material, with_counts: bool = True) -> str:
    """Whether the script fails alike."""
    trial, watched = known.trial, not known.case.training
    subject, original = ("The rebuilt case", "program") if watched else ("The script", "case")
    subject = "The captured call" if known.has_data else subject
    if known.needs_data and not known.has_data:
        return (
            "WARNING: The script DOES NOT FAIL as the program did. The call that was captured "
            "does, so the fault needs the program's data, which is not included."
        )
    if not known.script:
        return "The program failed before any recurrent call, so there is no script."
    if not trial:
        return (
            "WARNING: The script WAS NOT TRIED."
            if known.failure
            else "The script was not run, since there is no failure to compare it with."
        )
    if not trial.attempts:
        return f"WARNING: {subject} WAS NOT TRIED: {trial.cut_off}."
    made = counted(len(trial.attempts), "attempt")
    if trial.alike:
        counts = f", in {trial.alike} of {made}" if with_counts else ""
        return f"{subject} fails as the {original} did{counts}."
    others = sorted({str(attempt.signature) for attempt in trial.attempts if attempt.failed})
    said = f"WARNING: {subject} DOES NOT FAIL as the {original} did, in {made}."
    said += f" It failed in another way ({'; '.join(others)})." if others else ""
    if known.tried_data:
        return f"{said} Nor does the captured call, so the fault lies outside that one call."
    return said + (" The fault may need the program's data or its other layers." if watched else "")


def _observed(failure: Attempt, with_output: bool) -> str:
    """Without advice and paths, which are for the user."""
    wanted = {"outcome", "cause", "evidence", "last call", "gpu", "output" if with_output else ""}
    headline = text.headline(replace(failure, case="It", host=None))
    return f"{headline}\n{labelled(row for row in text.details(failure) if row[0] in wanted)}"


class Scrubber:
    """Knows names from this machine, from the attempts' stacks, and from paths in their output."""

    def __init__(self, attempts: Iterable[Attempt]) -> None:
        users, hosts = set(), {platform.node()}
        with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
            users.add(getpass.getuser())
        for attempt in attempts:
            said = "\n".join(
                [attempt.tail, *attempt.evidence, attempt.rerun or "", attempt.log or ""]
            )
            users |= {match[2] for match in _HOME.finditer(said)}
            user, _, host = (attempt.stack.host or "").rpartition("@")
            users.add(user)
            hosts |= {host, host.rpartition(":")[0], *_HOST_LINE.findall(said)}
        hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
        self._names = dict.fromkeys(users - _IMPERSONAL, "USER")
        self._names |= dict.fromkeys(hosts - _IMPERSONAL, "HOST")

    def clean(self, value: str) -> str:
        value = _UUID.sub("GPU-UUID", _HOME.sub(r"\1USER", starred(value)))
        for name in sorted(filter(None, self._names), key=len, reverse=True):
            pattern = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            value = re.sub(pattern, self._names[name], value, flags=re.IGNORECASE)
        return value
