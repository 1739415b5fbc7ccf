import numpy as np
import polars as pl
import pytest

import ml2p
from ml2p.promotion import checks_against, compared, own_checks
from support import answers_of, sample


@pytest.fixture(scope="module")
def champion():
    truth, responses, _ = sample(6000, 30, 3)
    model = ml2p.fit(responses, truth.q.frame())
    return truth, responses, model, ml2p.evaluate(model, responses).metrics


def failed(champion, responses, config=None):
    truth, _, reference, metrics = champion
    held = pl.int_range(pl.len()) % 10 == 0
    model = ml2p.fit(responses.filter(~held), truth.q.frame(), config, link_to=reference)
    own = ml2p.evaluate(model, responses).metrics
    checks = own_checks(model, own) + checks_against(
        reference,
        metrics,
        model,
        own,
        [compared(reference, model, [answers_of(responses.filter(held))])],
    )
    return {check.name for check in checks if not check.passed}


def newcomers(truth, persons, shift=0.0, scale=1.0):
    rng = np.random.default_rng(5)
    return truth.respond(scale * truth.abilities(persons, rng) + shift, rng, first=10**6)


def scrambled(responses):
    names = ["person", *np.random.default_rng(0).permutation(responses.columns[1:])]
    return responses.rename(dict(zip(responses.columns, names, strict=True))).select(
        responses.columns
    )


def test_real_growth_passes(champion):
    truth, responses, *_ = champion
    grown = newcomers(truth, 6000, 0.5, 0.8)
    assert failed(champion, grown) == set()
    assert failed(champion, pl.concat([responses, grown])) == set()


def test_scrambled_data_is_held_though_its_likelihood_is_better(champion):
    reasons = failed(champion, scrambled(newcomers(champion[0], 6000)))
    assert {"link", "drift", "scores"} <= reasons
    assert "likelihood" not in reasons


def test_a_scrambled_delivery_too_small_to_move_the_items_is_held(champion):
    truth, responses, *_ = champion
    assert failed(champion, pl.concat([responses, scrambled(newcomers(truth, 400))])) == {"persons"}


def test_a_worse_model_is_held(champion):
    assert "likelihood" in failed(champion, champion[1], {"covariance.method": "independent"})
