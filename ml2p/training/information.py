"""The information matrix, as the outer product of persons' gradients plus the priors' curvature.

It preconditions the optimiser, and its inverse gives the standard errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ml2p.training.parameters import Parameters
from ml2p.training.share import Team
from ml2p.vae.blocks import Block
from ml2p.vae.bounds import Moments
from ml2p.vae.decoder import Decoder

Solve = Callable[[Tensor], Tensor]
LARGEST_FULL = 2500  # parameters
STRIP = 256  # rows of the full matrix in one product


class Information(ABC):
    """`add` a sample of persons, `finish`, then read."""

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        self.parameters, self.decoder, self.split = parameters, decoder, parameters.n_item
        self.count = decoder.b.new_zeros(1)

    @abstractmethod
    def add(self, block: Block, moments: Moments) -> None: ...

    @abstractmethod
    def finish(self, persons: int, team: Team) -> None:
        """Sum over workers, scale the sample up to `persons` and add the priors."""

    @abstractmethod
    def solver(self, free: Tensor) -> Solve:
        """Multiplication by the inverse, with the parameters outside `free` held still."""

    @abstractmethod
    def inverse(self) -> tuple[Tensor, Tensor, Tensor]:
        """From the inverse: each item parameter's variance and its covariance with the item's b,
        and the whole block of the skills' covariances."""

    def standard_errors(self) -> tuple[Decoder, Tensor]:
        """`Estimate.errors` and `Estimate.ab`, on the CPU."""
        p, (items, with_b, covariances) = self.parameters, self.inverse()
        if (p.row == p.col).any():  # with free variances, by the delta method
            jacobian = _correlation_jacobian(p, self.decoder)
            covariances = jacobian @ covariances @ jacobian.T
        blank = Decoder(**{name: x * torch.nan for name, x in self.decoder.tensors().items()})
        errors = torch.cat([items, covariances.diagonal()]).sqrt()
        ab = torch.zeros_like(blank.a).masked_scatter_(p.free_items[:, :-1], with_b[p.is_a])
        return p.unpack(errors, blank).to("cpu", torch.float64), ab.cpu()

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
        self.matrix = decoder.b.new_zeros(parameters.size, parameters.size)
        self.waiting: list[Tensor] = []  # products of many persons at once are faster

    def add(self, block: Block, moments: Moments) -> None:
        p = self.parameters
        items = block.pick(block.person_gradients(moments.items), p.item, p.column)
        self.waiting.append(torch.cat([items, self._covariance_gradients(block, moments)], 1))
        if sum(map(len, self.waiting)) >= 1024:
            self._multiply()

    def _multiply(self) -> None:
        if self.waiting:
            rows, self.waiting = torch.cat(self.waiting), []
            for start in range(0, len(self.matrix), STRIP):  # the lower triangle only
                end = start + STRIP
                self.matrix[start:end, :end] += rows[:, start:end].T @ rows[:, :end]
            self.count += len(rows)

    def finish(self, persons: int, team: Team) -> None:
        self._multiply()
        lower = team.sum(self.matrix).tril()
        # The inverse outer product of n vectors in p dimensions is too large by n / (n - p).
        scale = persons / (team.sum(self.count) - len(lower))
        self.matrix = (lower + lower.tril(-1).T) * scale
        diagonal = self.matrix.diagonal()[: self.split]
        diagonal += diagonal * self._twinned() + self.parameters.item_precision
        self.matrix[self.split :, self.split :] += self.parameters.barrier(self.decoder)

    def _twinned(self) -> Tensor:
        """For each item parameter, how alike its item's residuals are to another's, if very.

        Under the model they are not. A duplicated item's are the same, which makes the outer
        product singular where the likelihood is not. This much more diagonal mends that.
        """
        places, item = self.parameters.own_b.unique(return_inverse=True)
        among_b = self.matrix[places][:, places]
        scale = among_b.diagonal().clamp(min=1e-9).rsqrt()
        likeness = (among_b * scale.outer(scale)).fill_diagonal_(0).amax(1)
        return likeness.where(likeness > 0.5, 0)[item]

    def solver(self, free: Tensor) -> Solve:
        root = torch.linalg.cholesky(_restricted(self.matrix, free))
        return lambda x: _solve(root, x * free)

    def inverse(self) -> tuple[Tensor, Tensor, Tensor]:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self.matrix))
        with_b = inverse[: self.split].gather(1, self.parameters.own_b[:, None])[:, 0]
        return inverse.diagonal()[: self.split], with_b, inverse[self.split :, self.split :]


class ByItem(Information):
    """One block an item and one for the covariances: memory is linear in the items.

    What the items share most is the scale. Its origin and unit are only as certain as the mean and
    spread of the persons, and that uncertainty is added to the inverse as a low-rank term.
    """

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        super().__init__(parameters, decoder)
        free = parameters.free_items
        width = int(free.sum(1).max())  # each item's free parameters, padded to the most of any
        self.columns = free.char().argsort(dim=1, descending=True, stable=True)[:, :width]
        self.used = free.gather(1, self.columns)
        self.items = decoder.b.new_zeros(len(free), width, width)
        self.covariances = decoder.b.new_zeros(len(parameters.row), len(parameters.row))

    def add(self, block: Block, moments: Moments) -> None:
        columns = block.lookup(self.columns).mT.expand(len(block), -1, -1)
        self.items += block.outer_by_item(block.person_gradients(moments.items).gather(1, columns))
        rows = self._covariance_gradients(block, moments)
        self.covariances += rows.T @ rows
        self.count += len(block)

    def finish(self, persons: int, team: Team) -> None:
        p, scale = self.parameters, persons / team.sum(self.count)
        self.items = team.sum(self.items) * scale + self._padded(p.item_precision).diag_embed()
        self.covariances = team.sum(self.covariances) * scale + p.barrier(self.decoder)
        self.shared = _scale_directions(p, self.decoder) / persons**0.5

    def _padded(self, x: Tensor) -> Tensor:
        return x.new_zeros(self.used.shape).masked_scatter_(self.used, x[: self.split])

    def _inverses(self, free: Tensor) -> tuple[Tensor, Tensor]:
        items = torch.linalg.inv(_restricted(self.items, self._padded(free)))
        return items, torch.linalg.cholesky(self.covariances)

    def solver(self, free: Tensor) -> Solve:
        items, root = self._inverses(free)

        def solve(x: Tensor) -> Tensor:
            x = x * free
            by_item = (items @ self._padded(x)[..., None])[..., 0][self.used]
            by_item += self.shared @ (x[: self.split] @ self.shared)
            return torch.cat([by_item, _solve(root, x[self.split :])]) * free

        return solve

    def inverse(self) -> tuple[Tensor, Tensor, Tensor]:
        items, root = self._inverses(self.used.new_ones(self.split))
        by_item = items.diagonal(dim1=1, dim2=2)[self.used] + self.shared.square().sum(1)
        last = (self.used.sum(1) - 1).clamp(min=0)  # b follows an item's free a
        with_b = items[torch.arange(len(last)), last][self.used]
        with_b += (self.shared * self.shared[self.parameters.own_b]).sum(1)
        return by_item, with_b, torch.cholesky_inverse(root)


def empty_information(
    parameters: Parameters, decoder: Decoder, sample: float, largest: int = LARGEST_FULL
) -> Information:
    """The full matrix where it is affordable and `sample` persons can estimate it."""
    fits = parameters.size <= min(largest, sample / 4)
    return (Full if fits else ByItem)(parameters, decoder)


def _scale_directions(p: Parameters, decoder: Decoder) -> Tensor:
    """[free item parameters, 2 K]: how they move with one person's effect on each mean and log SD."""
    a, cov = decoder.a[p.item], decoder.cov
    sd = cov.diagonal().sqrt()
    origin = (a * ~p.is_a[:, None]) @ torch.linalg.cholesky(cov)
    own_skill = p.column[:, None] == torch.arange(len(cov), device=a.device)
    unit = (a * own_skill) @ torch.linalg.cholesky((cov / sd / sd[:, None]).square() / 2)
    return torch.cat([origin, unit], 1)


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
