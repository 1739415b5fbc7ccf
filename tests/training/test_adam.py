import numpy as np
import polars as pl
import pytest
import torch

import ml2p
from ml2p.training.adam import Recipe, train_network
from ml2p.training.batches import batches
from ml2p.training.design import Design
from ml2p.training.share import Share
from support import answers_of, decoder_of, rms, sample, thetas, with_missing

MLP = {"model.encoder": "mlp"}


@pytest.fixture(scope="module")
def fitted():
    truth, responses, theta = sample(4000, 30, 3)
    return truth, responses, theta, ml2p.fit(responses, truth.q.frame(), "ml2p-vae")


def by_tied(model, responses):
    estimate = type(model.estimate)(**vars(model.estimate) | {"network": None})
    return type(model)(model.q, estimate, model.config, model.link).score(responses)


def test_it_recovers_the_truth_and_masked_weights_stay_zero(fitted):
    truth, responses, theta, model = fitted
    a = model.estimate.decoder.a.numpy()
    assert model.converged
    assert (a[~truth.q.loads] == 0).all()
    assert a.min() >= 0
    assert rms((a - truth.a)[truth.q.loads]) < 0.13
    assert rms(thetas(model.score(responses)) - theta) < 1.02 * rms(
        thetas(by_tied(model, responses)) - theta
    )
    assert model.items["se_b"].is_between(0.02, 0.15).all()


def test_scores_are_one_forward_pass_and_survive_saving(fitted, tmp_path):
    _, responses, _, model = fitted
    q = model.estimate.network(answers_of(responses).signs().float())
    model.save(tmp_path / "model")
    scores = ml2p.load(tmp_path / "model").score(responses)
    assert scores.equals(model.score(responses))
    assert thetas(scores) == pytest.approx(q.mean.numpy(), abs=1e-4)
    assert scores[5].equals(model.score(responses[5]))


def test_a_pattern_it_was_not_trained_for_goes_to_the_tied_encoder(fitted):
    _, responses, _, model = fitted
    assert model.score(responses.drop("i003")).equals(by_tied(model, responses.drop("i003")))


def test_with_booklets_it_sees_what_is_missing():
    truth, responses, theta = sample(4000, 30, 2)
    first = pl.int_range(pl.len()) % 2 == 0
    responses = responses.with_columns(
        pl.when(first).then(pl.col(truth.q.items[:10])),
        pl.when(~first).then(pl.col(truth.q.items[20:])),
    )
    model = ml2p.fit(responses, truth.q.frame(), MLP)
    assert model.estimate.network.shape.sees_missing
    assert len(model.estimate.network.patterns) == 2
    own, tied = thetas(model.score(responses)), thetas(by_tied(model, responses))
    assert 0.005 < rms(own - tied) < 0.12
    assert rms(own - theta) < 1.03 * rms(tied - theta)


def test_linked_scores_follow_the_reference_scale(fitted):
    truth, _, theta, reference = fitted
    later = truth.respond(0.8 * theta + 0.5, np.random.default_rng(1))
    model = ml2p.fit(later, truth.q.frame(), MLP, link_to=reference)
    gap = thetas(model.score(later)) - thetas(reference.score(later))
    assert abs(gap.mean()) < 0.03
    assert 0 < rms(thetas(model.score(later)) - thetas(by_tied(model, later))) < 0.1


def test_everything_that_ml2pvae_lets_one_set():
    truth, responses, _ = sample(120, 8, 2)
    config = MLP | {
        "model": {
            "hidden": [7, 5, 3],
            "activations": ["relu", "softmax", "tanh"],
            "kl_weight": 0.5,
            "family": "1pl",
            "prior_mean": 1,
        },
        "train": {"batch_size": 1, "epochs": 2, "learning_rate": 0.001},
        "covariance.method": "independent",
    }
    model = ml2p.fit(with_missing(responses, 0.1), truth.q.frame(), config)
    network = model.estimate.network
    assert [layer.out_features for layer in (*network.hidden, network.output)] == [7, 5, 3, 4]
    assert len(model.estimate.convergence.curve) == 2
    assert np.array_equal(model.estimate.decoder.a, truth.q.loads)
    assert model.population["mean"].to_list() == [1, 1]


def test_a_heavier_kl_term_keeps_scores_nearer_the_prior(small):
    truth, responses, _ = small
    light, heavy = (
        ml2p.fit(responses, truth.q.frame(), MLP | {"model.kl_weight": w, "train.epochs": 40})
        for w in (0.5, 3)
    )
    assert thetas(heavy.score(responses)).std() < 0.8 * thetas(light.score(responses)).std()


def test_an_epoch_has_each_person_once():
    _, responses, _ = sample(103, 20, 2)
    answers = answers_of(responses)
    stream = batches(Share.of([answers[:3], answers[3:]], 20), 10)
    epoch = torch.cat([next(stream) for _ in range(11)])
    assert sorted(epoch.tolist()) == sorted(answers.signs().tolist())


def test_training_resumes_exactly(small):
    truth, responses, _ = small
    setting = (
        Share.of([answers_of(responses)], 12),
        Design(torch.tensor(truth.q.loads)),
        decoder_of(truth),
    )
    recipe, states = Recipe(None, ["sigmoid"], 1, 0.003, 64, 5, 200), []
    whole = train_network(
        *setting, recipe, lambda p: states.append({k: x.clone() for k, x in p.state().items()})
    )
    resumed = train_network(*setting, recipe, resume=states[1])
    assert resumed.convergence == whole.convergence
    assert resumed.decoder.a.equal(whole.decoder.a)


def test_a_collapsed_network_has_not_converged(small):
    truth, responses, _ = small
    assert not ml2p.fit(responses, truth.q.frame(), MLP | {"train.learning_rate": 3}).converged
