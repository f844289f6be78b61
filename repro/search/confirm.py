"""See whether a case fails in a given way."""

import time
from pathlib import Path

from repro.analysis.evidence import bearing
from repro.cases.case import Case
from repro.errors import InputError, NothingToRunError
from repro.records import Attempt
from repro.runner.budget import allowance
from repro.runner.run import open_run
from repro.runner.settings import RunnerSettings
from repro.vocabulary import Signature
from repro.wording import counted

_MOST_ATTEMPTS = 3


def try_rebuilt(
    case: Case, chased: Signature, results: Path, settings: RunnerSettings, seconds: float
) -> str:
    """Say whether a watched program's rebuilt call fails as the program did."""
    try:
        attempts = confirm(case, chased, results, settings, seconds)
    except (InputError, NothingToRunError) as error:
        return f"The rebuilt case WAS NOT TRIED: {error}"
    if bearing(attempts[-1], case, chased) == "shows":
        return f"The rebuilt case fails as the program did ({chased}), in attempt {len(attempts)}."
    others = {str(attempt.signature) for attempt in attempts if attempt.failed}
    instead = f" It failed in another way ({'; '.join(sorted(others))})." if others else ""
    tried = counted(len(attempts), "attempt")
    return (
        f"The rebuilt case DOES NOT FAIL as the program did, in {tried}."
        f"{instead} The fault may need the program's data or its other layers."
    )


def confirm(
    case: Case, chased: Signature, results: Path, settings: RunnerSettings, seconds: float
) -> list[Attempt]:
    """A few attempts. The last one shows the failure, if any does."""
    attempts: list[Attempt] = []
    deadline = time.monotonic() + seconds
    with open_run(results, "confirm", case, settings) as run:
        run.plan([case])
        with run.lease(case) as placement:
            while len(attempts) < _MOST_ATTEMPTS and (
                allowed := allowance(case, deadline - time.monotonic(), attempts)
            ):
                attempts.append(run.attempt(case, placement, allowed))
                if not attempts[-1].ran:
                    raise NothingToRunError(f"{case.id} did not run: {attempts[-1].reason}")
                if bearing(attempts[-1], case, chased) == "shows":
                    break
    return attempts
