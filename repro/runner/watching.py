"""What an attempt of a watched program has besides the program: its record, and its check."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from repro.cases.case import Case
from repro.common.errors import InputError
from repro.common.wording import listed
from repro.records.journal import Attempt
from repro.records.observed import Observed
from repro.runner.settings import RunnerSettings
from repro.watch import records
from repro.watch.captures import captures_of
from repro.watch.rebuild import assumptions, chains_to_check, checked_case
from repro.worker.protocol import AGAINST_VARIABLE, CAPTURE_VARIABLE, RECORD_VARIABLE, Call, Stopped

_MOST_CHAINS = 3
# What a failed check makes of the program's attempt.
_OF_THE_CHECK = (
    *("outcome", "cause", "ending", "reason", "confidence", "evidence", "advice", "next", "tail"),
    *("known_faults", "explained_by", "broken", "gpu"),
)


class Watching:
    def __init__(self, settings: RunnerSettings, run: Path, started: Attempt, case: Case) -> None:
        self._run, self._records = run, settings.record
        self.variables: dict[str, str] = {}  # for the hook
        self._expected: list[str] = []
        if settings.capture:
            (folder := captures_of(run, started).absolute()).parent.mkdir(0o700, exist_ok=True)
            self.variables[CAPTURE_VARIABLE] = str(folder)
        if settings.record:
            self.variables[RECORD_VARIABLE] = str(records.begin(run))
        if case.against:
            record = records.find_record(Path(case.against))
            self.variables[AGAINST_VARIABLE], self._expected = str(record), records.files_of(record)
            records.note_use(record, run)

    def settled(self, observed: Observed) -> Observed:
        """A program that was not recorded, or not wholly compared, has not passed."""
        told = observed.told
        done, why = told.watched.snapshots if told.watched else (), None
        if self._records:
            records.finish(self._run, done)
            why = None if done else "no model of torch or Keras could be recorded"
        elif missing := [name.partition(".")[0] for name in self._expected if name not in done]:
            why = f"the model has changed since the record, or could not be run: {listed(missing)}"
        if why and not told.stopped:
            notes = told.watched.unchecked[-1:] if told.watched else ()
            told.stopped = Stopped("not-run", "; left out: ".join([why, *notes]), "training")
        return dataclasses.replace(observed, records=self._records)


def with_chains_checked(
    passed: Attempt, program: Case, check: Callable[[Case], Attempt]
) -> Attempt:
    assert passed.watched
    watched, unchecked = passed.watched, list(passed.watched.unchecked)
    checked: list[str] = []
    for chain in chains_to_check(watched.chains):
        try:
            case = _case_of(program, chain, len(checked))
        except InputError as error:
            unchecked.append(f"{_words(chain)}: {error}")
            continue
        attempt = check(case)
        if not attempt.ran or attempt.cause in ("out-of-memory", "host-memory"):
            unchecked.append(f"{_words(chain)}: {attempt.reason or 'memory ran out'}")
            continue
        assert case.training
        model = case.training.model
        size = f"batch {model.batch_size:,} and length {model.seq_length:,}"
        checked.append(f"with float64: {_words(chain)}, rebuilt with random values at {size}")
        unchecked += [f"in the rebuilt layers, {line}" for line in assumptions(chain)]
        if attempt.failed:
            found = {name: getattr(attempt, name) for name in _OF_THE_CHECK}
            passed = replace(passed, phase="check", last_call=chain[-1], **found)
            watched = replace(watched, in_flight=chain, returned=False, compiled=False)
            break
    notes = tuple(dict.fromkeys(unchecked))
    return replace(passed, watched=replace(watched, checked=tuple(checked), unchecked=notes))


def _case_of(program: Case, chain: tuple[Call, ...], done: int) -> Case:
    if done >= _MOST_CHAINS:
        raise InputError(f"only {_MOST_CHAINS} chains are checked; --write-matrix gives them all")
    if chain[0].changes_answers:
        raise InputError(f"no case can say {listed(chain[0].left_out)}")
    return checked_case(program, chain)


def _words(chain: tuple[Call, ...]) -> str:
    layers = (f"{'bidirectional ' * (c.directions - 1)}{c.cell.upper()}({c.units})" for c in chain)
    return " > ".join(layers) + " with a mask" * any(call.mask != "none" for call in chain)
