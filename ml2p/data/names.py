"""Names as users type them: of items, skills and columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

FORMULA = r"[=+\-@\t\r]"  # a spreadsheet runs a cell that starts with one of these

USUAL = {
    "person": (
        "person", "person_id", "id", "user", "user_id", "student", "student_id", "examinee",
        "examinee_id", "respondent", "respondent_id", "learner_id", "candidate_id",
    ),
    "item": ("item", "items", "item_id", "item_name", "question", "question_id", "problem_id"),
    "response": ("response", "resp", "correct", "is_correct", "score", "answer"),
    "time": ("time", "timestamp", "datetime", "date", "answered_at", "submitted_at", "created_at"),
    "skill": ("skill", "skills", "skill_id", "skill_name", "attribute", "dimension", "trait", "kc"),
}  # fmt: skip


def clean(name: object) -> str:
    """A name without stray spaces, in one Unicode form, and without our CSV exports' guard."""
    text = unicodedata.normalize("NFC", "" if name is None else str(name)).strip()
    return re.sub(f"^'(?={FORMULA})", "", text)


def usual(role: str, columns: Iterable[str]) -> list[str]:
    """The columns with a usual name for a role. The role's own name wins, except that a
    `response` beside a `correct` may well be the option that was chosen."""
    keys = {column: re.sub(r"[\s_.-]", "", column.casefold()) for column in columns}
    wanted = {name.replace("_", "") for name in USUAL[role]}
    found = [column for column, key in keys.items() if key in wanted]
    if role == "response" and any(keys[column].endswith("correct") for column in found):
        return found
    return [column for column in found if keys[column] == role] or found


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


class Index:
    """Positions by name. Case matters only where it tells two of the names apart."""

    def __init__(self, names: Iterable[str]) -> None:
        exact = {name: position for position, name in enumerate(names)}
        clashes = set(repeated(name.casefold() for name in exact))
        self._exact = exact
        self._folded = {n.casefold(): i for n, i in exact.items() if n.casefold() not in clashes}

    def get(self, name: str) -> int | None:
        return self._exact.get(name, self._folded.get(name.casefold()))

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None
