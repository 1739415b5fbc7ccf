import pytest

from ml2p import InputError
from ml2p.config import Config, assignments, configure


def test_later_layers_win(tmp_path):
    (tmp_path / "c.yaml").write_text("seed: 3\nmodel:\ndata:\n  missing: 9\n  person: no\n")
    config = configure(tmp_path / "c.yaml", assignments(["seed=4", "train.workers=2"]))
    assert (config.seed, config.train.workers, config.data.missing, config.data.person) == (
        4,
        2,
        ("9",),
        "no",
    )
    assert configure(config) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.worker=2", "unknown setting train.worker. Known: train.workers"),
        ("sede=1", "unknown setting sede"),
        ("model.encoder=rnn", "'tied' or 'mlp'"),
        ("data.missing=[0]", "0 and 1 are answers"),
        ("covariance.method=known", "covariance.file"),
        ("seed", "KEY=VALUE"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_bad_settings_are_named(text, message):
    with pytest.raises(InputError, match=message):
        configure(assignments([text]))


def test_a_repeated_key_is_not_silently_dropped(tmp_path):
    (tmp_path / "c.yaml").write_text("data:\n  missing: 9\ndata:\n  person: x\n")
    with pytest.raises(InputError, match="duplicate key"):
        configure(tmp_path / "c.yaml")


def test_every_setting_is_documented():
    assert "    None" not in Config().described()
