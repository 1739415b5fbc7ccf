"""What reading notices, counted until every batch is in. The notes of different files add up."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from ml2p.config import Config
from ml2p.errors import Findings, Level, counted, listed

MOST_GROUPS = 50


@dataclass
class Notes:
    files: dict[int, str] = field(default_factory=dict)  # names, by the rows' `file`
    id_types: dict[pl.DataType | None, str] = field(default_factory=dict)  # None: a file has no ids
    columns: set[tuple[str, str]] = field(
        default_factory=set
    )  # roles, and the columns that had them
    invalid: Counter[tuple[str, str, str]] = field(
        default_factory=Counter
    )  # by file, item and cell
    strangers: Counter[str] = field(default_factory=Counter)  # items that the Q-matrix lacks
    unused: Counter[str] = field(default_factory=Counter)  # other columns: above 0 if like an item
    counts: Counter[str] = field(default_factory=Counter)
    conflicts: set[tuple[str, tuple[int, ...]]] = field(default_factory=set)  # an item, and files
    groups: dict[int, str] = field(default_factory=dict)  # labels, by `Answers.groups`

    def merge(self, other: "Notes") -> None:
        for name, more in vars(other).items():
            getattr(self, name).update(more)

    def columns_for(self, role: str) -> list[str]:
        return sorted(column for its_role, column in self.columns if its_role == role)

    def report(self, config: Config, highest: int, findings: Findings) -> None:
        findings.unused |= {*self.unused, *self.strangers}
        findings.groups |= self.groups
        self._report_values(highest, findings)
        self._report_columns(findings)
        self._report_repeats(config.data.repeats, findings)
        self._report_persons(findings)

    def _report_values(self, highest: int, findings: Findings) -> None:
        by_file: dict[str, list[tuple[str, str]]] = {}
        for (file, item, cell), count in self.invalid.items():
            found = f"{cell[:40]!r} at item {item} ({count:,}x)"
            by_file.setdefault(file, []).append((cell[:40], found))
        allowed, remedy = (
            ("0, 1", "Score them as 0 or 1, fit partial credit with model.family=graded")
            if highest == 1
            else (f"whole scores from 0 to {highest}", "Score them so")
        )
        for file, cells in by_file.items():
            code = cells[0][0]
            code = code if re.fullmatch(r"[\w.-]+", code) and code != "-" else json.dumps(code)
            findings.add(
                "error",
                f"{file}: values that are neither {allowed} nor missing: "
                f"{listed(found for _, found in cells)}. {remedy}, or declare codes for "
                f"'not answered': --set 'data.missing=[{code}]'",
            )

    def _report_columns(self, findings: Findings) -> None:
        add = findings.add
        if None in self.id_types and len(self.id_types) > 1:
            add("error", f"{self.id_types[None]} has no column of person ids, and other files do")
        elif None in self.id_types:
            rows = counted(self.counts["rows"], "row")
            add("note", f"no column of person ids: numbered {rows} from 1")
        if like_items := [name for name, like in self.unused.items() if like]:
            add(
                "warning",
                f"{counted(len(like_items), 'column')} of 0/1 not in the Q-matrix, and not used: "
                f"{listed(like_items)}",
            )
        if rest := [name for name, like in self.unused.items() if not like]:
            add("note", f"{counted(len(rest), 'other column')} not used: {listed(rest)}")
        if self.strangers:
            add(
                "warning",
                f"{counted(len(self.strangers), 'item')} not in the Q-matrix, and not used "
                f"({counted(self.strangers.total(), 'row')}): {listed(sorted(self.strangers))}",
            )

    def _report_repeats(self, policy: str, findings: Findings) -> None:
        add, which = findings.add, "last" if policy == "last" else "first"
        if count := self.counts["identical"]:
            add("note", f"{counted(count, 'identical repeat')} of an answer counted once")
        if count := self.counts["by time"]:
            columns = listed(self.columns_for("time"))
            add(
                "warning" if policy == "auto" else "note",
                f"{counted(count, 'conflicting repeat')}: kept the {which} by column {columns}",
            )
        if (count := self.counts["by order"]) and policy != "auto":
            add("note", f"{counted(count, 'conflicting repeat')}: kept the {which} by file order")
        elif count:
            examples = "; ".join(
                f"item {item} in {listed(self.files[file] for file in files)}"
                for item, files in sorted(self.conflicts)[:3]
            )
            add(
                "error",
                f"{counted(count, 'conflicting repeat')}: a person has different answers to an "
                f"item, and no time puts them in order ({examples}). Name a column of numbers or "
                "ISO 8601 times with data.time, go by file order with data.repeats=first or last, "
                "or make each sitting its own row with data.occasion",
            )

    def _report_persons(self, findings: Findings) -> None:
        for role in "weight", "group":
            column = listed(self.columns_for(role))
            if count := self.counts[f"several of {role}"]:
                who = counted(count, "person")
                findings.add("error", f"{who} with more than one {role} in column {column}")
            if column and (count := self.counts[f"no {role}"]):
                text = f"{counted(count, 'person')} with no {role} in column {column}"
                if role == "weight":
                    findings.add("error", f"{text}. A weight of 0 leaves a person out")
                else:
                    level: Level = "note" if self.groups else "warning"
                    findings.add(level, f"{text}: left out of the comparison of groups")
        if len(self.groups) > MOST_GROUPS:
            findings.add(
                "error",
                f"column {listed(self.columns_for('group'))} holds over {MOST_GROUPS} groups. "
                "Merge some, or choose another data.group",
            )
