"""The normal equations of a formula's constants, and their inverse.

The constants are shared by all rows, or have a value for each level of a group. A row depends only on its own
level, so the Gram matrix is a block arrow, which the Schur complement inverts in time linear in the levels.
"""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array

RIDGE = 1e-12  # is added to the unit diagonal, so that an undetermined direction gets a huge variance
RIDGE_TEST_FACTOR = 100  # a variance is undetermined if this multiple of the ridge halves it


class Covariance(NamedTuple):
    """The inverse of a block-arrow matrix. Without a group, the last two arrays are empty."""

    shared: Array  # [shared, shared]
    slopes: Array  # [level, grouped, shared]: the change in a level's estimates with the shared constants
    blocks: Array  # [level, grouped, grouped]: the covariance of a level, given the shared constants

    @property
    @np.errstate(all="ignore")
    def variances(self) -> Array:
        """The variance of each shared constant, and then of each level's constants."""
        inherited = ((self.slopes @ self.shared) * self.slopes).sum(axis=2)
        return np.append(self.shared.diagonal(), self.blocks.diagonal(axis1=1, axis2=2) + inherited)

    def propagate(self, derivatives: Array, levels: Array) -> Array:
        """Return the variance of each prediction, given its [constant, row] `derivatives` and its level."""
        shared, grouped = np.split(derivatives, [len(self.shared)])
        variances: Array = np.zeros(derivatives.shape[1])
        if len(grouped):
            shared = shared + np.einsum("rgs,gr->sr", self.slopes[levels], grouped)
            variances += np.einsum("gr,rgh,hr->r", grouped, self.blocks[levels], grouped)
        variances += (shared * (self.shared @ shared)).sum(axis=0)
        return np.maximum(variances, 0)


class NormalEquations(NamedTuple):
    """Sums of products of weighted derivatives and residuals."""

    gram: Array  # [shared + 1, shared + 1]; the residuals follow the shared constants
    level_grams: Array  # [level, grouped, shared + 1 + grouped]

    @classmethod
    def allocate(cls, shared_count: int, grouped_count: int, level_count: int) -> NormalEquations:
        """Return the equations of no rows."""
        size = shared_count + 1
        return cls(np.zeros((size, size)), np.zeros((level_count, grouped_count, size + grouped_count)))

    @property
    def residual_sum(self) -> float:
        """The sum of the squared residuals."""
        return float(self.gram[-1, -1])

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self)

    @property
    def diagonal(self) -> Array:
        """The diagonal of the matrix, ordered like `Covariance.variances`, with 1 in place of 0."""
        blocks = self.level_grams[:, :, len(self.gram) :]
        diagonal = np.append(self.gram.diagonal()[:-1], blocks.diagonal(axis1=1, axis2=2))
        return np.where(diagonal > 0, diagonal, 1)

    def add_rows(self, derivatives: Array, residuals: Array, levels: Array) -> None:
        """Add rows with the [constant, row] `derivatives`, the shared constants first, and their `levels`."""
        columns = np.insert(derivatives, len(self.gram) - 1, residuals, axis=0)
        shared, grouped = np.split(columns, [len(self.gram)])
        self.gram[:] += shared @ shared.T
        for first, second in np.ndindex(self.level_grams.shape[1:]):
            products = grouped[first] * columns[second]
            self.level_grams[:, first, second] += np.bincount(levels, products, len(self.level_grams))

    def select_shared(self, is_kept: Array) -> NormalEquations:
        """Return the equations in which the shared constants that are not `is_kept` are held."""
        is_kept = np.append(is_kept, np.ones(1 + self.level_grams.shape[1], np.bool_))
        in_gram = is_kept[: len(self.gram)]
        return NormalEquations(self.gram[np.ix_(in_gram, in_gram)], self.level_grams[:, :, is_kept])

    @np.errstate(all="ignore")
    def invert(self, ridge: float = RIDGE) -> Covariance:
        """Return the covariance for residuals of unit variance, with `ridge` times the diagonal added."""
        count, norms = len(self.gram) - 1, np.sqrt(self.diagonal)
        shared_norms, level_norms = norms[:count], norms[count:].reshape(*self.level_grams.shape[:2], 1)
        crosses = self.level_grams[:, :, :count] / level_norms / shared_norms
        blocks = self.level_grams[:, :, count + 1 :] / level_norms / level_norms.mT
        blocks += ridge * np.eye(blocks.shape[1])
        slopes = -np.linalg.solve(blocks, crosses)
        complement = self.gram[:count, :count] / np.outer(shared_norms, shared_norms) + ridge * np.eye(count)
        complement += np.einsum("lgs,lgt->st", crosses, slopes)
        return Covariance(
            np.linalg.inv(complement) / np.outer(shared_norms, shared_norms),
            slopes / level_norms * shared_norms,
            np.linalg.inv(blocks) / level_norms / level_norms.mT,
        )

    @np.errstate(all="ignore")
    def solve(self) -> Array:
        """Return the Gauss-Newton step, ordered like `Covariance.variances`."""
        covariance, count = self.invert(RIDGE_TEST_FACTOR * RIDGE), len(self.gram) - 1
        level_gradients = self.level_grams[:, :, count]
        gradient = self.gram[count, :count] + np.einsum("lgs,lg->s", covariance.slopes, level_gradients)
        step = covariance.shared @ gradient
        return np.append(step, np.matvec(covariance.blocks, level_gradients) + covariance.slopes @ step)

    def find_determined(self) -> Array:
        """Return whether the rows determine each constant, ordered like `Covariance.variances`."""
        variances = self.invert().variances
        return np.asarray(
            (variances > 0) & (variances < 2 * self.invert(RIDGE_TEST_FACTOR * RIDGE).variances)
        )

    def compute_rank(self) -> int:
        """Return the number of independent combinations of the constants that the rows determine."""
        return round(float(np.nansum(np.clip(1 - RIDGE * self.diagonal * self.invert().variances, 0, 1))))
