"""Hide the secrets that the first release stored, as its journals are read."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from repro.cases.case import Case
from repro.cases.variables import secrets_in
from repro.cases.vary import told_apart, with_todays_id
from repro.records import Attempt, Ended, Planned, Record, Started


def without_secrets(records: Iterable[Record]) -> Iterator[Record]:
    """Cases get today's ids, so that old baselines match. Logs keep their names."""
    renamed: dict[str, Case] = {}  # by the stored id
    for record in records:
        match record:
            case Planned(cases) if any(secrets_in(case.env) for case in cases if case.env):
                for case in cases:
                    if secrets_in(case.env) and case.id not in renamed:
                        taken = {each.id: each for each in renamed.values()}
                        renamed[case.id] = told_apart(with_todays_id(case), taken)
                cleaned = [renamed.get(case.id, case).without_secrets() for case in cases]
                yield replace(record, cases=cleaned)
            case Started(attempt) | Ended(attempt) if attempt.case in renamed:
                yield replace(record, attempt=_cleaned(attempt, renamed[attempt.case]))
            case _:
                yield record


def _cleaned(attempt: Attempt, case: Case) -> Attempt:
    def clean(text: str) -> str:
        for secret in secrets_in(case.env):
            text = text.replace(secret, "*" * len(secret))
        return text

    return replace(
        attempt,
        id=clean(attempt.id),
        case=case.id,
        rerun=attempt.rerun and attempt.rerun.replace(attempt.case, case.id),
        evidence=list(map(clean, attempt.evidence)),
        tail=clean(attempt.tail),
    )
