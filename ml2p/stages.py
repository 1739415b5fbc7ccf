"""From settings to the numerical stages. `ml2p.fit` and the pipeline's workers both call these."""

from ml2p.alignment import warm_start
from ml2p.config import Config
from ml2p.data.q_matrix import QMatrix
from ml2p.model import Model
from ml2p.training.adam import Recipe, train_network
from ml2p.training.covariance import estimate_covariance
from ml2p.training.design import Design
from ml2p.training.loop import train_tied
from ml2p.training.progress import Estimate, Report, State
from ml2p.training.share import Share
from ml2p.vae.decoder import Decoder


def covariance(
    share: Share,
    design: Design,
    q: QMatrix,
    config: Config,
    reference: Model | None,
    report: Report,
) -> Decoder:
    def improved(guess: Decoder) -> Decoder:
        warm = (
            reference
            and config.train.warm_start
            and reference.config.model.family == config.model.family
        )
        return warm_start(guess, q, reference) if reference and warm else guess

    # `mlp` keeps this stage's covariance, where `tied` only starts from it.
    larger = 5 if config.model.encoder == "mlp" else 1
    return estimate_covariance(share, design, report, larger, improved)


def train(
    share: Share,
    design: Design,
    start: Decoder,
    config: Config,
    report: Report,
    resume: State | None = None,
) -> Estimate:
    model, settings = config.model, config.train
    if model.encoder == "tied":
        return train_tied(share, design, start, settings.max_passes, report, resume)
    recipe = Recipe(
        model.hidden, model.activations, model.kl_weight,
        settings.learning_rate, settings.batch_size, settings.epochs, settings.max_passes,
    )  # fmt: skip
    return train_network(share, design, start, recipe, report, resume)
