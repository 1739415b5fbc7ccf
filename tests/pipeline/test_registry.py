import pytest

from ml2p import InputError
from ml2p.pipeline.privacy import redacted
from ml2p.pipeline.registry import Registry
from ml2p.pipeline.workspace import Workspace


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it; this puts it back
    return Registry("ml2p", Workspace.at(tmp_path))


@pytest.fixture
def register(registry, small, tmp_path):
    (tmp_path / "artifacts").mkdir()

    def register(fingerprint, compared_with=""):
        tags = {
            "fingerprint": fingerprint,
            "compared_with": compared_with,
            "check.all": "pass: fine",
        }
        return registry.register(
            small[2], {"reliability_a/b%": 0.5}, tags, tmp_path / "artifacts"
        ).number

    return register


def test_registering_and_settling_can_be_repeated(registry, register):
    assert register("a") == register("a") == 1
    assert registry.aliases() == {}
    assert registry.settle(1).tags["verdict"] == registry.settle(1).tags["verdict"] == "promoted"
    assert registry.aliases() == {"champion": 1, "challenger": 1}
    with pytest.raises(InputError, match="no earlier champion"):
        registry.rollback("why")


def test_of_two_runs_against_one_champion_only_one_promotes(registry, register):
    registry.settle(register("a"))
    first, second = register("b", "1"), register("c", "1")
    assert [registry.settle(n).tags["verdict"] for n in (first, second)] == ["promoted", "held"]
    assert registry.aliases() == {"champion": 2, "challenger": 3}


def test_a_rollback_holds_until_someone_promotes(registry, register):
    registry.settle(register("a"))
    registry.settle(register("b", "1"))
    assert registry.rollback("bad key") == 1
    assert "rolled back to" in registry.settle(register("c", "1")).checks["rollback"]
    assert registry.aliases()["champion"] == 1
    registry.promote(3, "key mended")
    tags = registry.version(3).tags
    assert (tags["promoted_reason"], bool(tags["promoted_by"])) == ("key mended", True)
    assert registry.settle(register("d", "3")).tags["verdict"] == "promoted"
    assert [registry.rollback(""), registry.rollback("")] == [3, 1]
    assert [v.tags["verdict"] for v in registry.versions()] == ["restored", *["rolled back"] * 3]


def test_credentials_are_redacted():
    assert (
        redacted("postgresql://me:p@ss@db/x?password=p&a=1") == "postgresql://db/x?password=***&a=1"
    )
