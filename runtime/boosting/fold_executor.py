"""Runs the same step of training in every fold, on threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from gramgp.runtime.boosting.task import Fold


class FoldExecutor:
    """Calls a function with the index of each of `folds`. `has_time` is false once training must stop."""

    def __init__(self, folds: Sequence[Fold], thread_count: int, has_time: Callable[[], bool]) -> None:
        self._folds, self.has_time = folds, has_time
        self._pool = ThreadPoolExecutor(thread_count) if thread_count > 1 else None

    def map_folds[T](self, function: Callable[[int], T], validates: bool = False) -> list[T]:
        """Return the results of `function` for every fold or, if `validates`, those with validation rows."""
        indices = [index for index, fold in enumerate(self._folds) if len(fold.validation) or not validates]
        return list(self._pool.map(function, indices) if self._pool else map(function, indices))

    def call_function[T](self, function: Callable[[], T]) -> T:
        """Return the result of `function`, which takes the turn of a fold on one of the threads."""
        return self._pool.submit(copy_context().run, function).result() if self._pool else function()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
