"""The free parameters as one vector, with their bounds and weak priors."""

from dataclasses import replace

import torch
from torch import Tensor

from ml2p.training.design import Design
from ml2p.vae.decoder import Decoder

# a ~ N(centre, 2^2) with centre ~ N(1, 2^2); b ~ N(a . mean, 5^2); and ln det cov is added. A fixed
# centre would pull every a the same way, and on a long test those pulls distort the scale.
A_SD, B_SD = 2.0, 5.0
STEP_SD = 10.0
# A step's least curvature. If the same few persons alone got several items' extreme scores, the
# outer product of their gradients is singular where the likelihood is not.
STEP_FLOOR = 0.25
GUESSING_MEAN, GUESSING_SD = -1.5, 0.5  # of logit c: 95% of this prior is from c = 0.08 to 0.37


class Parameters:
    """Maps between a decoder and the vector of its free item parameters, then covariances."""

    def __init__(self, design: Design, start: Decoder, device: torch.device) -> None:
        self.start = fixed = start.to(device, torch.float64)
        free_a, free_cov = design.free_a.to(device), design.free_cov.to(device)
        used, skills = design.q.any(1, keepdim=True).to(device), free_a.shape[1]
        free_shape = _free_shape(fixed) & used & (not design.rasch)
        self.free_items = torch.cat([free_a, used, free_shape], 1)  # as `Decoder.items`
        self.item, self.column = self.free_items.nonzero().T
        self.row, self.col = free_cov.tril().nonzero().T
        self.copies = 1.0 + (self.row != self.col)  # how often each entry stands in the matrix
        self.is_a, self.is_b = self.column < skills, self.column == skills
        self.n_item, self.size = len(self.item), len(self.item) + len(self.row)
        self.lower = fixed.b.new_full((self.size,), -torch.inf)
        self.lower[: self.n_item][self.is_a] = 0
        # Each item's free columns of `Decoder.items`, padded to the most that any has.
        width = int(self.free_items.sum(1).max())
        self.slots = self.free_items.char().argsort(dim=1, descending=True, stable=True)[:, :width]
        self.filled = self.free_items.gather(1, self.slots)

    def padded(self, x: Tensor) -> Tensor:
        """A vector's item parameters in their slots: [P, ...] -> [I, slots, ...]."""
        padded = x.new_zeros(*self.filled.shape, *x.shape[1:])
        padded[self.filled] = x[: self.n_item]
        return padded

    def pack(self, items: Tensor, cov: Tensor) -> Tensor:
        return torch.cat([items[self.item, self.column], cov[self.row, self.col]])

    def vector(self, decoder: Decoder) -> Tensor:
        return self.pack(decoder.items, decoder.cov)

    def unpack(self, x: Tensor, onto: Decoder) -> Decoder:
        items, cov = onto.items, onto.cov.clone()
        items[self.item, self.column] = x[: self.n_item]
        cov[self.row, self.col] = cov[self.col, self.row] = x[self.n_item :]
        return replace(onto.with_items(items), cov=cov)

    def decoder(self, x: Tensor) -> Decoder:
        decoder = self.unpack(x, self.start)
        if decoder.steps is None:
            return decoder
        last_equal = (self.start.shape[:, None] <= self.start.shape[..., None]).sum(2) - 1
        return replace(decoder, steps=decoder.steps.gather(1, last_equal))

    def gradient(self, decoder: Decoder, items: Tensor, scatter: Tensor) -> Tensor:
        """The log-likelihood's gradient, from sums over persons (see `ml2p.vae.bounds`)."""
        gradient = self.pack(items, decoder.precision @ scatter @ decoder.precision / 2)
        gradient[self.n_item :] *= self.copies
        return gradient

    def prior_gradient(self, decoder: Decoder) -> Tensor:
        a = decoder.a[self.free_items[:, : len(decoder.cov)]]
        centre = (a.sum() + 1) / (len(a) + 1)
        by_b = (decoder.a @ decoder.mean - decoder.b) / B_SD**2
        by_a = (centre - decoder.a) / A_SD**2 - by_b.outer(decoder.mean)
        by_shape = shape_prior(decoder)[0]
        gradient = self.pack(torch.column_stack([by_a, by_b, by_shape]), decoder.precision)
        gradient[self.n_item :] *= self.copies
        return gradient

    def item_precision(self, decoder: Decoder) -> Tensor:
        """The priors' curvature in each item parameter."""
        one = torch.ones_like(decoder.a)
        table = [one / A_SD**2, one[:, 0] / B_SD**2, shape_prior(decoder)[1]]
        return torch.column_stack(table)[self.item, self.column]

    def barrier(self, decoder: Decoder) -> Tensor:
        """The curvature of -ln det cov in the free covariances."""
        by_row, by_col = (decoder.precision[:, k] * self.copies for k in (self.row, self.col))
        both = by_row.index_select(0, self.row).mul_(by_col.index_select(0, self.col))
        both.addcmul_(by_col.index_select(0, self.row), by_row.index_select(0, self.col))
        return both.mul_(self.copies[:, None] / 2).div_(self.copies)

    def change(self, x: Tensor, step: Tensor) -> float:
        """A step's size: the largest relative change in an item, in c, in the gap between two
        thresholds, or in any direction's variance."""
        items = step[: self.n_item].abs() / (2 + x[: self.n_item].abs())
        here, there = (self.decoder(point).to("cpu", x.dtype) for point in (x, x + step))
        whiten = torch.linalg.inv(torch.linalg.cholesky(here.cov))
        changes = [items.cpu(), torch.linalg.eigvalsh(whiten @ (there.cov - here.cov) @ whiten.T)]
        if (c := here.guessing) is not None:
            changes.append(((there.shape - c) / c.minimum(1 - c)).flatten())
        if here.steps is not None:
            gaps = there.shape.diff() / here.shape.diff() - 1
            changes.append(gaps.nan_to_num(0, 0, 0).flatten())
        return float(torch.cat(changes).abs().max())


def shape_prior(decoder: Decoder) -> tuple[Tensor, Tensor]:
    """[I, E]: the log prior's slope, and its curvature negated."""
    if (c := decoder.guessing) is None:
        return -decoder.shape / STEP_SD**2, torch.full_like(decoder.shape, STEP_FLOOR)
    scale = GUESSING_SD * c * (1 - c)
    return (GUESSING_MEAN - c.logit()) / (GUESSING_SD * scale), scale**-2


def _free_shape(decoder: Decoder) -> Tensor:
    """[I, E]: every c; of steps, the finite ones after the first, and of equal ones the last."""
    if decoder.steps is None:
        return torch.ones_like(decoder.shape, dtype=torch.bool)
    return decoder.has_threshold & (decoder.steps > 0)
