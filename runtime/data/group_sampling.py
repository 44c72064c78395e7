"""Draws samples of whole groups, because a `param` cannot be fitted to a few rows of each of many levels."""

import numpy as np

from gramgp.dsl.ast.expressions import Param
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.levels import sort_groupings
from gramgp.runtime.data.sampling import Sampler

# A group with more rows than both of these may be sampled too, so that a sample holds more groups.
MIN_GROUP_ROWS, MIN_GROUP_SHARE = 32, 1 / 16


class GroupSampler(Sampler):
    """Samples the levels of the `per` column of `params` that has the most."""

    def __init__(self, dataset: Dataset, params: list[Param], seed: int) -> None:
        rng, self._params = np.random.default_rng([seed, 6]), params
        levels, *_ = sort_groupings(params, dataset).values()
        order, codes = rng.permutation(len(dataset)), rng.permutation(len(levels.names))[levels.codes]
        self._sizes, order = np.bincount(codes), order[codes[order].argsort(kind="stable")]
        super().__init__(dataset, dataset.take(order))

    def draw_sample(self, count: int) -> Dataset:
        """Return about `count` rows, in the order of their groups. Repeated calls return the same rows."""
        sizes = self._sizes
        if count < len(self.dataset):
            sizes = np.minimum(
                sizes, max(count // len(sizes), int(MIN_GROUP_SHARE * count), min(MIN_GROUP_ROWS, count))
            )
            sizes[1:] *= sizes.cumsum()[1:] <= count
        ranks = np.arange(len(self.dataset)) - np.repeat(self._sizes.cumsum() - self._sizes, self._sizes)
        return self._shuffled.take(ranks < np.repeat(sizes, self._sizes))

    def reseed(self, seed: int) -> Sampler:
        return GroupSampler(self.dataset, self._params, seed)
