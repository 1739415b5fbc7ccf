"""An earlier model's items, laid out by a new Q-matrix and moved between scales."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ml2p.data.q_matrix import QMatrix
from ml2p.model import Model
from ml2p.training.progress import Estimate
from ml2p.vae.decoder import Decoder


class Items(NamedTuple):
    """Item parameters with their sampling variances, zero where not estimated."""

    a: Tensor  # [I, K]
    b: Tensor  # [I]
    shape: Tensor  # [I, E]
    var_a: Tensor
    var_b: Tensor
    var_shape: Tensor
    ab: Tensor  # [I, K] the covariance of each a with its item's b
    a_shape: Tensor  # [I, K, E] and with its shape
    b_shape: Tensor  # [I, E]

    @classmethod
    def of(cls, model: Model, width: int = 0) -> "Items":
        """Graded items get at least `width` steps: those added are never reached."""
        decoder, errors = model.estimate.decoder, model.estimate.errors
        crossed = model.estimate.crossed
        more = 0, max(0, width - decoder.shape.shape[1])
        var_a, var_b, var_shape = (x.nan_to_num() ** 2 for x in (errors.a, errors.b, errors.shape))
        return cls(
            decoder.a, decoder.b, pad(decoder.shape, more, value=torch.inf),
            var_a, var_b, pad(var_shape, more),
            model.estimate.ab, pad(crossed[:, :-1], more), pad(crossed[:, -1], more),
        )  # fmt: skip

    def take(self, rows: Tensor) -> "Items":
        return Items(*(x[rows] for x in self))

    def moved(self, stretch: Tensor, shift: Tensor) -> "Items":
        a, var_a, ab = self.a / stretch, self.var_a / stretch**2, self.ab / stretch
        var_b = (self.var_b + 2 * ab @ shift + var_a @ shift**2).maximum(self.var_b / 4)
        a_shape = self.a_shape / stretch[:, None]
        return Items(
            a, self.b + a @ shift, self.shape, var_a, var_b, self.var_shape,
            ab + var_a * shift, a_shape, self.b_shape + shift @ a_shape,
        )  # fmt: skip

    def threshold_variances(self) -> Tensor:
        """[I, m]: of graded items' b + step, and infinite for thresholds without an estimate."""
        estimated = (self.var_shape > 0) | (self.shape == 0)
        return (self.var_b[:, None] + self.var_shape + 2 * self.b_shape).where(estimated, torch.inf)

    def about(self, threshold: Tensor) -> "Items":
        """The same graded items, with these [I] thresholds as b. Steps' variances are bounds."""
        rows, variances = torch.arange(len(threshold)), self.threshold_variances()
        step, var_b = self.shape[rows, threshold], variances[rows, threshold]
        var_shape = (variances + var_b[:, None]).index_put((rows, threshold), var_b.new_zeros(1))
        return self._replace(
            b=self.b + step, shape=self.shape - step[:, None], var_b=var_b, var_shape=var_shape,
            ab=self.ab + self.a_shape[rows, :, threshold],
        )  # fmt: skip

    def under(self, prior: Decoder) -> Decoder:
        """These items, with that decoder's family and prior."""
        return prior.with_items(torch.column_stack([self.a, self.b, self.shape]))

    def replacing(self, estimate: Estimate, cohort: Decoder) -> Estimate:
        variances = torch.column_stack([self.var_a, self.var_b, self.var_shape])
        return replace(
            estimate,
            decoder=self.under(cohort),
            errors=estimate.errors.with_items(variances.sqrt().where(variances > 0, torch.nan)),
            ab=self.ab,
            crossed=torch.cat([self.a_shape, self.b_shape[:, None]], 1),
        )


class Earlier(NamedTuple):
    """An earlier model's items and prior, laid out by a new Q-matrix's items and skills."""

    items: Items
    same: Tensor  # [I] bool: the earlier model estimated the item, with the same skills
    skills: Tensor  # [K] each skill's position in the earlier model, or -1


def align(reference: Model, q: QMatrix, width: int = 0) -> Earlier:
    def positions(names: tuple[str, ...], among: tuple[str, ...]) -> Tensor:
        index = {name: position for position, name in enumerate(among)}
        return torch.tensor([index.get(name, -1) for name in names])

    rows, skills = positions(q.items, reference.q.items), positions(q.skills, reference.skills)

    def laid_out(x: Tensor) -> Tensor:
        return (x.transpose(1, -1)[..., skills] * (skills >= 0)).transpose(1, -1)

    loads, items = torch.tensor(reference.q.loads)[rows], Items.of(reference, width).take(rows)
    same = (laid_out(loads) == torch.tensor(q.loads)).all(1) & (
        laid_out(loads).sum(1) == loads.sum(1)
    )
    by_skill = {name: laid_out(getattr(items, name)) for name in ("a", "var_a", "ab", "a_shape")}
    return Earlier(
        items._replace(**by_skill),
        same & (rows >= 0) & reference.estimated[rows],
        skills,
    )


def warm_start(guess: Decoder, q: QMatrix, reference: Model) -> Decoder:
    """A first guess, with the earlier model's values for the items that it shares."""
    earlier, cohort = align(reference, q, guess.shape.shape[1]), reference.estimate.decoder
    is_shared = earlier.skills >= 0
    sd = cohort.cov.diagonal().sqrt()[earlier.skills].where(is_shared, 1)
    stretch = guess.cov.diagonal().sqrt() / sd if reference.config.model.family != "1pl" else sd**0
    items = earlier.items.moved(stretch, guess.mean - stretch * cohort.mean[earlier.skills])
    used = earlier.same & guess.a.any(1)
    b = items.b
    if guess.steps is not None:  # the first threshold now may be another one
        b = b + items.shape.gather(1, guess.steps.abs().argmin(1, keepdim=True))[:, 0]
        used &= b.isfinite()
    return replace(guess, a=items.a.where(used[:, None], guess.a), b=b.where(used, guess.b))
