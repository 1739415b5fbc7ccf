"""What a run of the pipeline came to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ml2p.pipeline.privacy import redacted
from ml2p.pipeline.registry import Registry, Version


@dataclass(frozen=True)
class Outcome:
    version: int
    promoted: bool
    skipped: bool
    model_uri: str
    tracking_uri: str
    data_hash: str
    summary: list[str] = field(repr=False)  # for people

    @classmethod
    def of(
        cls, registry: Registry, version: Version, fitted: Sequence[str] = (), skipped: bool = False
    ) -> "Outcome":
        number, champion = version.number, registry.aliases().get("champion")
        checks = [f"  {name:<13}{check}" for name, check in version.checks.items()]
        if skipped:
            summary = [
                f"Skipped: version {number} ({version.tags['verdict']}) "
                "has the same data, settings and code."
            ]
        elif champion == number:
            summary = [
                *fitted,
                *checks,
                f"Version {number} is the champion: models:/{registry.name}@champion",
            ]
        else:
            stays = f"Version {champion} stays champion" if champion else "There is no champion"
            summary = [
                *fitted,
                *checks,
                f"Version {number} is HELD. {stays}. `ml2p promote {number}` overrides that.",
            ]
        promoted = champion == number and not skipped
        return cls(
            number,
            promoted,
            skipped,
            registry.model_uri(number),
            redacted(registry.uri),
            version.tags["data_hash"],
            summary,
        )

    def record(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "summary"}
