"""Linear algebra on many small matrices."""

import math

import torch
from torch import Tensor

LARGEST_SWEEP = 32  # above this size LAPACK, one matrix at a time, is faster


def inverse(matrices: Tensor) -> Tensor:
    """Invert positive definite [n, K, K] matrices, overwriting them where that saves a copy.

    Gauss-Jordan elimination with the batch last in memory, so each step is one vector operation.
    """
    if matrices.shape[-1] > LARGEST_SWEEP or len(matrices) == 1:
        return torch.cholesky_inverse(torch.linalg.cholesky(matrices)).mT
    x = matrices.permute(1, 2, 0).contiguous()
    for k, (row, column) in enumerate(zip(x, x.transpose(0, 1), strict=True)):
        factors = column.clone()
        column.zero_()
        row[k] = 1
        scaled = row / factors[k]
        x.addcmul_(factors[:, None], scaled, value=-1)
        row.copy_(scaled)
    return x.permute(2, 0, 1)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Matrix-vector products, [n, K, K] by [n, K]; fastest with the batch last in memory."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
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
