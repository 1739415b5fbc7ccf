"""The item families. In each, an answer's log-likelihood is one or two right-or-wrong terms:

    constant + sum over terms of power * ln sigmoid(sign * (z - offset)),    z = a . theta - b

So the encoder and both bounds are written for such a term, and a family only lists its own.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ml2p.vae.answers import Answers
from ml2p.vae.decoder import Decoder

NARROWEST = 1e-3  # the gap in logits that a score is given if the fit never saw it


@dataclass(frozen=True)
class Term:
    sign: Tensor  # [n, L] +1 as if right, -1 as if wrong, 0 where the term is absent
    offset: Tensor | None = None  # [n, L], or [L] when all persons share it
    power: int = 1

    @cached_property
    def right(self) -> Tensor:
        return self.sign.relu()

    @cached_property
    def present(self) -> Tensor:
        """[n, L] ones and zeros; one shared row if all are ones, which saves work."""
        present = self.sign.abs()
        return present[:1] if present.min() == 1 else present

    def logits(self, z: Tensor) -> Tensor:
        """From [n, S, L]."""
        return z if self.offset is None else z - self.offset.unsqueeze(-2)


class RightOrWrong:
    """The 1PL and 2PL models."""

    widening = 0.0  # how much wider than q some draws should be, for one skill

    def __init__(self, decoder: Decoder, answers: Answers) -> None:
        self.decoder, self.answers = decoder, answers
        self.terms = self._terms()

    def _terms(self) -> list[Term]:
        return [Term(self.answers.signs().to(self.decoder.a.dtype))]

    def constant(self) -> Tensor | float:
        """[n]: the part of each person's log-likelihood that does not depend on theta."""
        return 0.0

    def curvature(self, w: Tensor) -> Tensor:
        """A stand-in for w that is never negative."""
        return w

    def shape_gradient(self, r: list[Tensor]) -> Tensor | None:
        """[n, E, L]: by `Decoder.shape`, given each term's expected slope in its logit."""
        return None


class Guessing(RightOrWrong):
    """The 3PL model: P(right) = sigmoid(z) / sigmoid(z - ln c); P(wrong) = (1 - c) sigmoid(-z)."""

    widening = 1.5  # right answers may have been guesses, which gives posteriors a long low tail

    @cached_property
    def _c(self) -> Tensor:
        c, items = self.decoder.shape[:, 0], self.answers.items
        return c if items is None else c.index_select(0, items.flatten()).view(items.shape)

    def _terms(self) -> list[Term]:
        (known,) = super()._terms()
        return [known, Term(known.right, self._c.log(), power=-1)]

    @cached_property
    def _wrong(self) -> Tensor:
        return self.terms[0].right - self.terms[0].sign

    def constant(self) -> Tensor:
        return (self._wrong * (-self._c).log1p()).sum(1)

    def curvature(self, w: Tensor) -> Tensor:
        """A lucky guess has negative curvature."""
        return w.relu()

    def shape_gradient(self, r: list[Tensor]) -> Tensor:
        return (r[1] / self._c).addcdiv_(self._wrong, self._c - 1)[:, None]


class Graded(RightOrWrong):
    """Between thresholds s and t: P = sigmoid(z - s) sigmoid(t - z) (1 - exp(s - t))."""

    def _terms(self) -> list[Term]:
        self._bounds = bounds = _bounds(self.decoder.shape)
        self._gaps = (bounds[1] - bounds[0]).clamp(min=NARROWEST)
        table = torch.cat([bounds.isfinite(), bounds.nan_to_num(posinf=0, neginf=0)])
        has_low, has_high, low, high = self.answers.lookup(table)
        return [Term(has_low, low), Term(has_high.neg_(), high)]

    def constant(self) -> Tensor:
        return self.answers.lookup((-self._gaps).expm1().neg().log()).sum(1)

    def shape_gradient(self, r: list[Tensor]) -> Tensor:
        steps, gain = self.decoder.shape, self.answers.lookup(1 / self._gaps.expm1())
        # Of equal thresholds, the last is the free one.
        columns = ((steps[:, None] <= self._bounds[..., None]).sum(-1) - 1).clamp(min=0)
        slopes = torch.stack([-r[0] - gain, gain - r[1]], 1)
        gradient = slopes.new_zeros(len(slopes), steps.shape[1], slopes.shape[2])
        return gradient.scatter_add_(1, self.answers.lookup(columns).transpose(0, 1), slopes)


def _bounds(steps: Tensor) -> Tensor:
    """[2, I, m + 1]: the steps below and above each score. One out of range is as the nearest."""
    far = steps.new_full((len(steps), 1), torch.inf)
    highest = steps.nan_to_num(posinf=0, neginf=0).amax(1, keepdim=True)
    low, high = torch.cat([-far, steps.minimum(highest)], 1), torch.cat([steps.relu(), far], 1)
    return torch.stack([low, high])


def family(decoder: Decoder, answers: Answers) -> RightOrWrong:
    if decoder.guessing is not None:
        return Guessing(decoder, answers)
    return (RightOrWrong if decoder.steps is None else Graded)(decoder, answers)
