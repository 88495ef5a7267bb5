"""Linear algebra. The last two axes of a tensor are a matrix, and any others are a batch.

docs/linalg.md says where each function runs, and what its gradient needs.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.ops.decompositions import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    householder_product,
    ormqr,
    pca_lowrank,
    qr,
    svd,
    svd_lowrank,
    svdvals,
)
from imperative.ops.linalg import inverse as inv
from imperative.ops.linalg import matmul, norm
from imperative.ops.manipulation import matrix_transpose
from imperative.ops.matrix_functions import (
    cond,
    corrcoef,
    cov,
    det,
    lstsq,
    matrix_exp,
    matrix_norm,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    vector_norm,
)
from imperative.ops.products import cross, multi_dot, vecdot
from imperative.ops.rearranging import diagonal
from imperative.ops.solving import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    lu,
    lu_solve,
    lu_unpack,
    solve,
    triangular_solve,
)

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "cond", "corrcoef", "cov", "cross", "det",
    "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "householder_product", "inv", "lstsq", "lu",
    "lu_solve", "lu_unpack", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "ormqr", "pca_lowrank", "pinv", "qr", "slogdet",
    "solve", "svd", "svd_lowrank", "svdvals", "triangular_solve", "vecdot", "vector_norm",
]  # fmt: skip
__getattr__ = _not_offered(__name__)
