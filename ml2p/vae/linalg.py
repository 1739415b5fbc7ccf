"""Linear algebra on many small matrices."""

import math

import torch
from torch import Tensor

FEWEST_SWEPT = 48  # for fewer matrices LAPACK, one at a time, is faster
LARGEST_SWEEP = 32  # above this size, matrix products on halves are faster


class Sparse:
    """A matrix given by its non-zero entries."""

    def __init__(self, row: Tensor, col: Tensor, values: Tensor, rows: int) -> None:
        order, counts = row.argsort(stable=True), row.bincount(minlength=rows)
        self._col, self._values, self._starts = col[order], values[order], counts.cumsum(0) - counts

    def __matmul__(self, dense: Tensor) -> Tensor:
        """A bag of embeddings is this product, and three times as fast as torch's sparse one."""
        return torch.nn.functional.embedding_bag(
            self._col, dense.contiguous(), self._starts, mode="sum", per_sample_weights=self._values
        )


def inverse(matrices: Tensor) -> Tensor:
    """Invert positive definite [n, K, K] matrices, overwriting them where that saves a copy.

    Gauss-Jordan elimination with the batch last in memory, so each step is one vector operation.
    """
    if matrices.shape[0] < FEWEST_SWEPT:
        return torch.linalg.inv_ex(matrices).inverse
    if matrices.shape[-1] > LARGEST_SWEEP:
        return _by_halves(matrices)
    x = matrices.permute(1, 2, 0).contiguous()
    for k, (row, column) in enumerate(zip(x, x.transpose(0, 1), strict=True)):
        factors = column.clone()
        column.zero_()
        row[k] = 1
        scaled = row / factors[k]
        x.addcmul_(factors[:, None], scaled, value=-1)
        row.copy_(scaled)
    return x.permute(2, 0, 1)


def _by_halves(matrices: Tensor) -> Tensor:
    """The inverse from that of the first half, and that of its Schur complement."""
    x, half = matrices.contiguous(), matrices.shape[-1] // 2
    across = x[:, :half, half:].contiguous()
    first = inverse(x[:, :half, :half]).contiguous()
    slopes = first @ across
    second = inverse(x[:, half:, half:].baddbmm(across.mT, slopes, alpha=-1)).contiguous()
    x[:, half:, half:], x[:, :half, half:] = second, (corner := (slopes @ second).neg_())
    x[:, half:, :half], x[:, :half, :half] = corner.mT, first.baddbmm_(corner, slopes.mT, alpha=-1)
    return x


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Symmetric [n, K, K] by [n, K], with the batch first or last in memory."""
    if matrices.shape[0] == 1:
        return vectors @ matrices[0].T
    if matrices.stride(0) > 1:
        return (vectors[:, None] @ matrices)[:, 0]
    return (matrices.permute(1, 2, 0) * vectors.T.contiguous()).sum(1).T.contiguous()


def exponential(matrices: Tensor) -> Tensor:
    """The matrix exponential of [n, K, K], by scaling, a Taylor series and squaring.

    It is a few batched products, so its backward pass is several times faster than that of
    `torch.linalg.matrix_exp`, which takes the exponential of matrices twice the size.
    """
    norm = float(matrices.detach().abs().sum(2).max()) if len(matrices) else 0
    squarings = max(0, math.frexp(norm)[1] + 1)  # to a norm under 1/2: the series is good to 1e-8
    x = matrices / 2**squarings
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    result = identity.add(x, alpha=1 / 8)
    for degree in range(7, 0, -1):
        result = torch.baddbmm(identity, x, result, alpha=1 / degree)
    for _ in range(squarings):
        result = result.bmm(result)
    return result
