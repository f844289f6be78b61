"""One drawn model. A law asks it for options as it writes its script, and so defines them."""

from __future__ import annotations

import re
from random import Random
from typing import Any

from ..job import Tier
from .builder import lines


class Unfit(Exception):
    """The framework documents this model as unsupported, or the law says nothing about it."""


def require(holds: object) -> None:
    if not holds:
        raise Unfit


def made(function: str, *arguments: str, **named: str) -> str:
    """A call. What is empty is left at its default."""
    words = [*arguments, *(f"{name}={value}" for name, value in named.items() if value)]
    return f"{function}({', '.join(filter(None, words))})"


class Draw:
    """An option's values are source text with no spaces. The first is the plainest.

    Without `random`, the options in `given` have those values, and all others their first.
    """

    UNSUPPORTED = ""  # why the installed release cannot run the scripts
    CLEAN_UP = ""  # undoes what a script has set. It raises if the device no longer works.

    def __init__(self, tier: Tier, given: dict[str, str], random: Random | None = None) -> None:
        self.on_gpu, self._given, self._random = tier == "gpu", given, random
        self.values: dict[str, str] = {}  # of all that were asked for, or that the law has fixed
        self.offered: dict[str, tuple[str, ...]] = {}

    def pick(self, name: str, *values: str, chance: float = 0.25) -> str:
        if name not in self.values:
            value = self._given.get(name)
            if self._random and values[1:] and self._random.random() < chance:
                value = self._random.choice(values[1:])
            self.values[name] = value if value in values else values[0]
            self.offered[name] = values
        return self.values[name]

    def choose(self, name: str, *values: str) -> str:
        return self.pick(name, *values, chance=1 - 1 / len(values))

    def fix(self, **values: str) -> None:
        self.values.update(values)

    @property
    def trigger(self) -> dict[str, str]:
        """The options that are not at their plainest."""
        drawn = sorted((name, self.values[name]) for name in self.offered)
        return {name: value for name, value in drawn if value != self.offered[name][0]}

    def head(self) -> str:
        raise NotImplementedError

    def helpers(self) -> dict[str, Any]:
        """By the name that each defines, a function that gives its text. Users come first."""
        raise NotImplementedError

    def script(self, body: str) -> str:
        """With the helpers that it uses."""
        script = lines(body)
        for name, text in self.helpers().items():
            if re.search(rf"(?<![\w.]){name}\b", re.sub('".*?"', "", "\n".join(script))):
                script = lines(text()) + script
        return "\n".join([*lines(self.head()), *script, ""])
