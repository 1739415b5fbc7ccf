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

    def scaled_to(self, persons: int, team: Team) -> tuple[Tensor, int]:
        """Over all workers and scaled up from the sample, and that sample's size."""
        self._multiply()
        lower = team.sum(self._lower).tril_()
        count = int(team.sum(lower.new_tensor([self.count])))
        # The inverse outer product of n vectors in p dimensions is too large by n / (n - p).
        scale = persons / max(count - len(lower), count / 2)
        return (lower + lower.tril(-1).T).mul_(scale), count


class Information(ABC):
    """`add` a sample of persons, `finish`, then read."""

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        self.parameters, self.decoder, self.split = parameters, decoder, parameters.n_item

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
        self._outer = Outer(parameters.size, decoder.b)

    def add(self, block: Block, moments: Moments) -> None:
        p = self.parameters
        items = block.pick(block.person_gradients(moments.items), p.item, p.column)
        self._outer.add(torch.cat([items, self._covariance_gradients(block, moments)], 1))

    def finish(self, persons: int, team: Team) -> None:
        self._matrix, _ = self._outer.scaled_to(persons, team)
        diagonal = self._matrix.diagonal()[: self.split]
        diagonal += diagonal * self._twinned() + self.parameters.item_precision
        self._matrix[self.split :, self.split :] += self.parameters.barrier(self.decoder)

    def _twinned(self) -> Tensor:
        """For each item parameter, how alike its item's residuals are to another's, if very.

        Under the model they are not. A near copy's are, which makes the outer product nearly
        singular where the likelihood is not. This much more diagonal mends that.
        """
        places, item = self.parameters.own_b.unique(return_inverse=True)
        among_b = self._matrix[places][:, places]
        scale = among_b.diagonal().clamp(min=1e-9).rsqrt()
        likeness = (among_b * scale.outer(scale)).fill_diagonal_(0).amax(1)
        return likeness.where(likeness > 0.5, 0)[item]

    def solver(self, free: Tensor) -> Solve:
        root = torch.linalg.cholesky(_restricted(self._matrix, free))
        return lambda x: _solve(root, x * free)

    def inverse(self) -> tuple[Tensor, Tensor, Tensor]:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self._matrix))
        with_b = inverse[: self.split].gather(1, self.parameters.own_b[:, None])[:, 0]
        return inverse.diagonal()[: self.split], with_b, inverse[self.split :, self.split :]


class ByItem(Information):
    """One block an item, so that memory is linear in the items, and one for what they share.

    What they share is each skill's origin and unit, directions Z in which all items move together,
    and the covariances. With D the item blocks and H the whole matrix, the inverse is taken as
    D^-1 - Z (Z^T D Z)^-1 Z^T + Z (Z^T H Z)^-1 Z^T, which is exact within those directions.
    """

    def __init__(self, parameters: Parameters, decoder: Decoder) -> None:
        super().__init__(parameters, decoder)
        p, free = parameters, parameters.free_items
        width = int(free.sum(1).max())  # each item's free parameters, padded to the most of any
        self._columns = free.char().argsort(dim=1, descending=True, stable=True)[:, :width]
        self._used = free.gather(1, self._columns)
        self._items = decoder.b.new_zeros(len(free), width, width)
        a, skills = decoder.a[p.item], torch.arange(len(decoder.cov), device=free.device)
        self._z = torch.cat(
            [a * ~p.is_a[:, None], a * (p.column[:, None] == skills) * p.is_a[:, None]], 1
        )
        self._outer = Outer(self._z.shape[1] + len(p.row), decoder.b)

    def add(self, block: Block, moments: Moments) -> None:
        gradients = block.person_gradients(moments.items)
        columns = block.lookup(self._columns).mT.expand(len(block), -1, -1)
        self._items += block.outer_by_item(gradients.gather(1, columns))
        origins = (gradients[:, -1:].contiguous() @ block.a)[:, 0]
        units = (gradients[:, :-1] * block.a.mT).sum(2) * self.parameters.is_a.any()
        self._outer.add(torch.cat([origins, units, self._covariance_gradients(block, moments)], 1))

    def finish(self, persons: int, team: Team) -> None:
        p, z, width = self.parameters, self._z, self._z.shape[1]
        shared, count = self._outer.scaled_to(persons, team)
        prior = self._padded(p.item_precision).diag_embed()
        self._items = team.sum(self._items) * (persons / count) + prior
        ridge = 1e-6 * torch.eye(width, device=z.device)  # for directions that move nothing
        shared[:width, :width] += z.T * p.item_precision @ z + ridge
        shared[width:, width:] += p.barrier(self.decoder)
        self._shared_root = torch.linalg.cholesky(shared)
        by_blocks = torch.stack([self._times(self._items, column) for column in z.T], 1)
        self._counted_twice = torch.linalg.inv(z.T @ by_blocks + ridge)

    def _padded(self, x: Tensor) -> Tensor:
        return x.new_zeros(self._used.shape).masked_scatter_(self._used, x[: self.split])

    def _times(self, blocks: Tensor, x: Tensor) -> Tensor:
        return (blocks @ self._padded(x)[..., None])[..., 0][self._used]

    def _inverses(self, free: Tensor) -> Tensor:
        return torch.linalg.inv(_restricted(self._items, self._padded(free)))

    def solver(self, free: Tensor) -> Solve:
        inverses, z, width = self._inverses(free), self._z, self._z.shape[1]

        def solve(x: Tensor) -> Tensor:
            x = x * free
            along = x[: self.split] @ z
            shared = _solve(self._shared_root, torch.cat([along, x[self.split :]]))
            items = self._times(inverses, x) + z @ (shared[:width] - self._counted_twice @ along)
            return torch.cat([items, shared[width:]]) * free

        return solve

    def inverse(self) -> tuple[Tensor, Tensor, Tensor]:
        inverses, z, width = (
            self._inverses(self._used.new_ones(self.split)),
            self._z,
            self._z.shape[1],
        )
        shared = torch.cholesky_inverse(self._shared_root)
        added = z @ (shared[:width, :width] - self._counted_twice)
        last = (self._used.sum(1) - 1).clamp(min=0)  # b follows an item's free a
        variances = inverses.diagonal(dim1=1, dim2=2)[self._used] + (added * z).sum(1)
        with_b = inverses[torch.arange(len(last)), last][self._used] + (
            added * z[self.parameters.own_b]
        ).sum(1)
        return variances, with_b, shared[width:, width:]


def empty_information(
    parameters: Parameters, decoder: Decoder, sample: float, largest: int = 2500
) -> Information:
    """The full matrix, up to so many parameters, if `sample` persons can estimate it."""
    fits = parameters.size <= min(largest, sample / 4)
    return (Full if fits else ByItem)(parameters, decoder)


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
