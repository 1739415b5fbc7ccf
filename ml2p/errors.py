"""Errors and findings that are meant for users."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

Level = Literal["error", "warning", "note"]


class InputError(ValueError):
    """Something that the user supplied cannot be used. The message says what and why."""


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


class Findings:
    """Everything noticed about the input, so that it can all be reported at once."""

    def __init__(self, found: Iterable[Finding] = ()) -> None:
        self._found = dict.fromkeys(found)
        self.unused: set[str] = set()  # columns and items in the responses but not the Q-matrix
        self.groups: dict[int, str] = {}  # labels, by `Answers.groups`

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._found)

    def add(self, level: Level, message: str) -> None:
        self._found[Finding(level, message)] = None

    def merge(self, other: "Findings") -> None:
        self._found |= other._found

    def at(self, level: Level) -> list[str]:
        return [finding.message for finding in self if finding.level == level]

    def __repr__(self) -> str:
        return "\n".join(map(str, self))

    def log(self) -> None:
        """Send the warnings and notes to the `ml2p` logger."""
        for finding in self:
            if finding.level != "error":
                level = logging.WARNING if finding.level == "warning" else logging.INFO
                logging.getLogger("ml2p").log(level, "%s", finding)

    def stop_on_errors(self) -> None:
        if errors := self.at("error"):
            raise InputError("\n".join(errors))


def listed(names: Iterable[object], most: int = 10) -> str:
    """'a, b, c and 4 more'."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
