"""The free parameters as one vector, with their bounds and weak priors."""

from dataclasses import replace

import torch
from torch import Tensor

from ml2p.training.design import Design
from ml2p.vae.decoder import Decoder

# a ~ N(centre, 2^2) with centre ~ N(1, 2^2); b ~ N(a . mean, 5^2); and ln det cov is added. A fixed
# centre would pull every a the same way, and on a long test those pulls distort the scale.
A_SD, B_SD = 2.0, 5.0


class Parameters:
    """Maps between a decoder and the vector of its free item parameters, then covariances."""

    def __init__(self, design: Design, start: Decoder, device: torch.device) -> None:
        self.start = fixed = start.to(device, torch.float64)
        free_a, free_cov = design.free_a.to(device), design.free_cov.to(device)
        self.free_items = torch.column_stack([free_a, design.q.any(1).to(device)])  # a, then b
        self.item, self.column = self.free_items.nonzero().T
        self.row, self.col = free_cov.tril().nonzero().T
        self.copies = 1.0 + (self.row != self.col)  # how often each entry stands in the matrix
        self.is_a = self.column < free_a.shape[1]
        self.own_b = self.free_items.sum(1).cumsum(0)[self.item] - 1  # the place of its item's b
        self.n_item, self.size = len(self.item), len(self.item) + len(self.row)
        self.item_precision = torch.where(self.is_a, A_SD, B_SD).double() ** -2
        self.lower = fixed.b.new_full((self.size,), -torch.inf)
        self.lower[: self.n_item][self.is_a] = 0

    def pack(self, items: Tensor, cov: Tensor) -> Tensor:
        return torch.cat([items[self.item, self.column], cov[self.row, self.col]])

    def vector(self, decoder: Decoder) -> Tensor:
        return self.pack(torch.column_stack([decoder.a, decoder.b]), decoder.cov)

    def unpack(self, x: Tensor, onto: Decoder) -> Decoder:
        items, cov = torch.column_stack([onto.a, onto.b]), onto.cov.clone()
        items[self.item, self.column] = x[: self.n_item]
        cov[self.row, self.col] = cov[self.col, self.row] = x[self.n_item :]
        return replace(onto, a=items[:, :-1].contiguous(), b=items[:, -1].contiguous(), cov=cov)

    def decoder(self, x: Tensor) -> Decoder:
        return self.unpack(x, self.start)

    def gradient(self, decoder: Decoder, items: Tensor, scatter: Tensor) -> Tensor:
        """The log-likelihood's gradient, from sums over persons (see `ml2p.vae.bounds`)."""
        gradient = self.pack(items, decoder.precision @ scatter @ decoder.precision / 2)
        gradient[self.n_item :] *= self.copies
        return gradient

    def prior_gradient(self, decoder: Decoder) -> Tensor:
        a = decoder.a[self.free_items[:, :-1]]
        centre = (a.sum() + 1) / (len(a) + 1)
        by_b = (decoder.a @ decoder.mean - decoder.b) / B_SD**2
        by_a = (centre - decoder.a) / A_SD**2 - by_b.outer(decoder.mean)
        gradient = self.pack(torch.column_stack([by_a, by_b]), decoder.precision)
        gradient[self.n_item :] *= self.copies
        return gradient

    def barrier(self, decoder: Decoder) -> Tensor:
        """The curvature of -ln det cov in the free covariances."""
        by_row, by_col = decoder.precision[self.row], decoder.precision[self.col]
        both = by_row[:, self.row] * by_col[:, self.col] + by_row[:, self.col] * by_col[:, self.row]
        return both * self.copies * self.copies[:, None] / 2

    def change(self, x: Tensor, step: Tensor) -> float:
        """A step's size: the largest relative change in an item, or in any direction's variance."""
        items = step[: self.n_item].abs() / (2 + x[: self.n_item].abs())
        cov, moved = self.decoder(x).cov.cpu(), self.decoder(x + step).cov.cpu()
        whiten = torch.linalg.inv(torch.linalg.cholesky(cov))
        variances = torch.linalg.eigvalsh(whiten @ (moved - cov) @ whiten.T)
        return max(float(items.max()), float(variances.abs().max()))
