"""The options of a run that are not settings."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import frozen

from gramgp.persistence.output_directory import OutputDirectory
from gramgp.result import Result
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.training.cross_validation import FoldPlan
lazy from gramgp.persistence.checkpoint import Checkpoint

type Callback = Callable[[GenerationStatistics], object]


@frozen(kw_only=True)
class RunOptions:
    """Where a run executes, where it is saved, and who observes it. No option alters its generations."""

    callback: Callback | None = None  # is given each generation, and stops the search by returning true
    output: OutputDirectory | None = None  # the run closes it
    checkpoint: Checkpoint | None = None  # the one in `output`, to resume from
    folds: FoldPlan | None = None  # the cross-validation that precedes the search
    client: Any = None  # a Dask client, an address, a scheduler file, or a connected `DaskCluster`
    jobs: int | None = None  # the run's share of the threads, if other runs execute concurrently
    is_halted: Callable[[], bool] = lambda: False  # returns true when another thread interrupts the run
    needs_details: bool = True  # if false, a result that is not saved may lack its front and diagnostics
    on_warning: Callable[[str], object] = logging.getLogger("gramgp").warning
    on_progress: Callback = lambda _: None  # is given some or all generations, on any thread
    on_fold: Callable[[int | None], object] = lambda _: None  # is given each fold's number, and then None
    on_result: Callable[[Result], object] = lambda _: None  # runs before saving, even after a failure
    on_save: Callable[[Path], object] = lambda _: None  # is given the directory once the result is in it
