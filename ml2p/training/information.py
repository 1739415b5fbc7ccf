"""The information matrix, as the outer product of persons' gradients plus the priors' curvature.

It preconditions the optimiser, and its inverse gives the standard errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ml2p.training.charts import Solve
from ml2p.training.parameters import Parameters
from ml2p.training.progress import Errors
from ml2p.training.share import Team
from ml2p.vae.blocks import Block
from ml2p.vae.bounds import Moments
from ml2p.vae.decoder import Decoder

Addition = Callable[[], None]  # adds prepared persons. Called in order, the sum is repeatable


class Outer:
    """A sum of outer products in float64, multiplied in large batches and by halves."""

    def __init__(self, size: int, like: Tensor) -> None:
        self._lower, self._waiting = like.new_zeros(size, size), list[Tensor]()
        self.count = 0

    def add(self, rows: Tensor) -> None:
        self._waiting.append(rows)
        self.count += len(rows)
        if sum(map(len, self._waiting)) >= 1024:
            self._multiply()

    def _multiply(self) -> None:
        if self._waiting:
            rows, self._waiting = torch.cat(self._waiting), []
            for start in range(0, len(self._lower), 256):
                end = start + 256
                self._lower[start:end, :end] += rows[:, start:end].T @ rows[:, :end]

    def total(self, team: Team) -> Tensor:
        """Over all workers."""
        self._multiply()
        lower = team.sum(self._lower)
        count = int(team.sum(lower.new_tensor([self.count])))
        # The inverse outer product of n vectors in p dimensions is too large by n / (n - p).
        index = torch.arange(len(lower), device=lower.device)
        return lower.where(index[:, None] >= index, lower.T).mul_(
            count / max(count - len(lower), count / 2)
        )


class Information(ABC):
    """Add a sample of persons, `finish`, then read."""

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        self.parameters, self.decoder, self.split = parameters, decoder, parameters.n_item
        self._prior = parameters.item_precision(decoder)

    @abstractmethod
    def prepare(self, block: Block, moments: Moments, weights: Tensor) -> Addition:
        """On any thread. Each person counts as often as their [n] weight says."""

    @abstractmethod
    def finish(self, team: Team) -> None:
        """Sum over workers, and add the priors."""

    @abstractmethod
    def solver(self, free: Tensor) -> Solve:
        """Multiplication by the inverse, with the parameters outside `free` held still."""

    @abstractmethod
    def inverse(self, spread: Self | None) -> tuple[Tensor, Tensor]:
        """Of the inverse, or of the sandwich around `spread`: each item's block, by its slots, and
        the block of the skills' covariances."""

    def standard_errors(self, spread: Self | None = None) -> Errors:
        p, (items, covariances) = self.parameters, self.inverse(spread)
        if (p.row == p.col).any():  # with free variances, by the delta method
            jacobian = _correlation_jacobian(p, self.decoder)
            covariances = jacobian @ covariances @ jacobian.T
        blank = Decoder(**{name: x * torch.nan for name, x in self.decoder.tensors().items()})
        variances = torch.cat([items.diagonal(dim1=1, dim2=2)[p.filled], covariances.diagonal()])
        # The covariances of each item's a and b with its b and shape.
        skills, width = len(self.decoder.cov), p.free_items.shape[1]
        wanted = p.slots[..., None] == torch.arange(skills, width, device=p.slots.device)
        rows = items @ (wanted & p.filled[..., None]).double()
        crossed = rows.new_zeros(len(rows), width, width - skills)
        crossed[p.item, p.column] = rows[p.filled]
        return Errors(
            p.unpack(variances.sqrt(), blank).to("cpu", torch.float64),
            crossed[:, :skills, 0].cpu(),
            crossed[:, : skills + 1, 1:].cpu(),
        )

    def _covariance_gradients(self, block: Block, moments: Moments) -> Tensor:
        """[n, free covariances]."""
        p, prior = self.parameters, block.decoder
        centred = moments.mean - prior.mean
        scatter = torch.addcmul(moments.cov - prior.cov, centred[:, None], centred[..., None])
        half = (scatter.contiguous() @ prior.precision).mT.contiguous()
        entries = (half @ prior.precision).flatten(1)[:, p.row * len(prior.cov) + p.col]
        return entries * (p.copies / 2)


class Full(Information):
    """The whole matrix."""

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        super().__init__(parameters, decoder)
        self._outer = Outer(parameters.size, decoder.b)

    def prepare(self, block: Block, moments: Moments, weights: Tensor) -> Addition:
        p = self.parameters
        items = block.pick(block.person_gradients(moments.items), p.item, p.column)
        rows = torch.cat([items, self._covariance_gradients(block, moments)], 1)
        return partial(self._outer.add, rows.mul_(weights.sqrt()[:, None]))

    def finish(self, team: Team) -> None:
        self._matrix = self._outer.total(team)
        diagonal = self._matrix.diagonal()[: self.split]
        diagonal += diagonal * self._twinned() + self._prior
        self._matrix[self.split :, self.split :] += self.parameters.barrier(self.decoder)

    def _twinned(self) -> Tensor:
        """For each item parameter, how alike its item's residuals are to another's, if very.

        Under the model they are not. A near copy's are, which makes the outer product nearly
        singular where the likelihood is not. This much more diagonal mends that.
        """
        p = self.parameters
        places, (_, item) = p.is_b.nonzero()[:, 0], p.item.unique(return_inverse=True)
        among_b = self._matrix[places][:, places]
        scale = among_b.diagonal().clamp(min=1e-9).rsqrt()
        likeness = (among_b * scale.outer(scale)).fill_diagonal_(0).amax(1)
        return likeness.where(likeness > 0.5, 0)[item]

    def solver(self, free: Tensor) -> Solve:
        root = torch.linalg.cholesky(_restricted(self._matrix, free))
        return lambda x: _solve(root, x * free)

    def inverse(self, spread: Self | None) -> tuple[Tensor, Tensor]:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self._matrix))
        inverse = _sandwich(inverse, spread._matrix if spread else None)
        places = self.parameters.padded(torch.arange(self.split, device=inverse.device))
        return inverse[places[..., None], places[:, None]], inverse[self.split :, self.split :]


class ByItem(Information):
    """One block an item, so that memory is linear in the items, and one for what they share.

    What they share is each skill's origin and unit, directions Z in which all items move together,
    and the covariances. With D the item blocks and H the whole matrix, the inverse is taken as
    D^-1 - Z (Z^T D Z)^-1 Z^T + Z (Z^T H Z)^-1 Z^T, which is exact within those directions.
    """

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        super().__init__(parameters, decoder)
        p, skills = parameters, torch.arange(len(decoder.cov), device=decoder.a.device)
        self._items = decoder.b.new_zeros(*p.slots.shape, p.slots.shape[1])
        a = decoder.a[p.item]
        self._z = torch.cat([a * p.is_b[:, None], a * (p.column[:, None] == skills)], 1)
        self._outer = Outer(self._z.shape[1] + len(p.row), decoder.b)

    def prepare(self, block: Block, moments: Moments, weights: Tensor) -> Addition:
        roots, skills = weights.sqrt(), len(self.decoder.cov)
        gradients = block.person_gradients(moments.items.times(roots))
        slots = block.lookup(self.parameters.slots).mT.expand(len(block), -1, -1)
        items = block.outer_by_item(gradients.gather(1, slots))
        origins = block.combine(gradients[:, skills, None].contiguous())[:, 0]
        units = torch.einsum("...ki,...ik->...k", gradients[:, :skills], block.a)
        units *= self.parameters.is_a.any()
        covariances = self._covariance_gradients(block, moments) * roots[:, None]
        return partial(self._add, items, torch.cat([origins, units, covariances], 1))

    def _add(self, items: Tensor, shared: Tensor) -> None:
        self._items += items
        self._outer.add(shared)

    def finish(self, team: Team) -> None:
        p, z, width = self.parameters, self._z, self._z.shape[1]
        self._shared = self._outer.total(team)
        self._items = team.sum(self._items) + p.padded(self._prior).diag_embed()
        ridge = 1e-6 * torch.eye(width, device=z.device)  # for directions that move nothing
        self._shared[:width, :width] += z.T * self._prior @ z + ridge
        self._shared[width:, width:] += p.barrier(self.decoder)
        self._shared_root = torch.linalg.cholesky(self._shared)
        self._by_blocks = z.T @ (self._items @ p.padded(z))[p.filled] + ridge
        self._counted_twice = torch.linalg.inv(self._by_blocks)

    def _inverses(self, free: Tensor) -> Tensor:
        return torch.linalg.inv(_restricted(self._items, self.parameters.padded(free)))

    def solver(self, free: Tensor) -> Solve:
        p, inverses, z, width = self.parameters, self._inverses(free), self._z, self._z.shape[1]

        def solve(x: Tensor) -> Tensor:
            x = x * free
            along = x[: self.split] @ z
            shared = _solve(self._shared_root, torch.cat([along, x[self.split :]]))
            items = (inverses @ p.padded(x)[..., None])[..., 0][p.filled]
            items += z @ (shared[:width] - self._counted_twice @ along)
            return torch.cat([items, shared[width:]]) * free

        return solve

    def inverse(self, spread: Self | None) -> tuple[Tensor, Tensor]:
        p, width = self.parameters, self._z.shape[1]
        items = _sandwich(
            self._inverses(p.filled.new_ones(self.split)), spread._items if spread else None
        )
        shared = _sandwich(
            torch.cholesky_inverse(self._shared_root), spread._shared if spread else None
        )
        twice, z = (
            _sandwich(self._counted_twice, spread._by_blocks if spread else None),
            p.padded(self._z),
        )
        return items + z @ (shared[:width, :width] - twice) @ z.mT, shared[width:, width:]


def empty_information(
    parameters: Parameters, decoder: Decoder, sample: float, largest: int = 2500
) -> Information:
    """The full matrix, up to so many parameters, if `sample` persons can estimate it."""
    fits = parameters.size <= min(largest, sample / 4)
    return (Full if fits else ByItem)(parameters, decoder)


def _sandwich(inverse: Tensor, spread: Tensor | None) -> Tensor:
    return inverse if spread is None else inverse @ spread @ inverse


def _correlation_jacobian(p: Parameters, decoder: Decoder) -> Tensor:
    """The derivative of each free entry's correlation by each free covariance."""
    variance, on_diagonal = decoder.cov.diagonal(), p.row == p.col
    involved = sum((skill[:, None] == p.row) / variance[p.row] for skill in (p.row, p.col))
    by_variances = -decoder.correlation[p.row, p.col, None] / 2 * involved * on_diagonal
    return (variance[p.row] * variance[p.col]).rsqrt().diag() + by_variances


def _restricted(matrix: Tensor, free: Tensor) -> Tensor:
    """The matrix with the identity's rows and columns outside `free`."""
    if free.all():
        return matrix
    return matrix * (free[..., None] & free[..., None, :]) + (~free).diag_embed()


def _solve(root: Tensor, x: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(root, x[:, None], upper=False)
    return torch.linalg.solve_triangular(root.T, half, upper=True)[:, 0]
