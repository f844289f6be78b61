"""The errors that users see as one message, with no traceback."""

import io
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

MAX_INPUT_BYTES = 20 * 2**20
_MOST_CHOICES = 40


class ReproError(Exception):
    exit_code = 1


class InputError(ReproError):
    """A wrong option or file."""

    exit_code = 4


class InstallError(InputError):
    """A package could not be had just now, as with no network or a full disk."""


class UnavailableError(InstallError):
    """That release does not exist, or cannot be installed or loaded here."""

    def __init__(self, why: str, pins: tuple[str, ...] = ()) -> None:
        super().__init__(f"unavailable: {' '.join(pins)}: {why}" if pins else why)
        self.pins = pins


class InterruptedRunError(ReproError):
    exit_code = 2


class NothingToRunError(ReproError):
    exit_code = 5


class StorageError(ReproError):
    """Results could not be stored, so the run cannot go on."""


def with_next(message: object, command: str) -> str:
    """A refusal ends with a command to type, on the same line, unless it names one already."""
    said = str(message)
    if re.search(r"repro [a-z]|this command again", said):
        return said
    return f"{said}{'' if said.endswith(('.', '?')) else '.'} Next: {command}"


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Name a valid word that is close, and list them all if none is or they are few."""
    by_lower = {word.lower(): word for word in sorted(set(valid))}
    words = list(by_lower.values())
    if not words:
        return "there are none"
    choices = ", ".join(words[:_MOST_CHOICES]) + (", ..." if words[_MOST_CHOICES:] else "")
    if not (close := get_close_matches(wrong.lower(), by_lower, n=1, cutoff=0.7)):
        return f"choose from {choices}"
    others = f" (one of: {choices})" if 1 < len(words) <= 8 else ""
    return f"did you mean {by_lower[close[0]]!r}?{others}"


def refuse_newer(where: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{where}: format version {version} needs a newer cudnn-rnn-repro")


def read_text(path: Path, most_bytes: int = MAX_INPUT_BYTES) -> str:
    """Read a file that a user typed."""
    try:
        with path.open("rb") as file:  # a device or a pipe has no size to ask for
            if len(data := file.read(most_bytes + 1)) > most_bytes:
                raise InputError(f"{path}: larger than the limit of {most_bytes >> 20} MiB")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text (UTF-16, perhaps); save it as UTF-8") from None
