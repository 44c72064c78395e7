"""The finished runs of an experiment, and their statistics."""

import math
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve

from gramgp.metrics.cross_validation import CrossValidation
from gramgp.metrics.run_statistics import (
    PairedComparison,
    Trial,
    TrialSummary,
    compare_trials,
    summarize_trials,
)
from gramgp.result import Result, build_run_summary
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.serialization import unstructure_state
lazy from gramgp.persistence.run_json import RunSummary


class ExperimentResults:
    """The runs of an experiment by variant and seed. Threads may add them in any order.

    `variants` has the varied settings by label, and its first entry is the baseline. Only the last run is
    kept as a `Result`. An interrupted run has no trial, because it would count as a failure.
    """

    def __init__(self, variants: Mapping[str, Mapping[str, object]]) -> None:
        self.variants = variants
        self.summaries: dict[tuple[str, int], RunSummary] = {}  # by label and seed
        self.trials: dict[str, dict[int, Trial]] = {label: {} for label in variants}  # by label, then seed
        self.directories: set[Path] = set()  # those in which runs were saved
        self.last_result: Result | None = None
        self.is_interrupted = False

    def add(self, label: str, result: Result) -> None:
        """Record a run of the variant `label`."""
        self.last_result = result
        self.summaries[label, result.seed] = build_run_summary(result)
        if result.stop_reason is StopReason.INTERRUPTED:
            self.is_interrupted = True
            return
        model, size = result.vote or result.best, result.best.size
        assert model.train_loss is not None
        test_loss = (result.best if result.test_objective else model).test_loss
        self.trials[label][result.seed] = Trial(
            result.solved,
            result.evaluations,
            result.seconds,
            size,
            model.train_loss,
            test_loss,
            result.best.test_scores,
        )

    @property
    def _compares_mse(self) -> bool:
        """Whether some run reports `mse`, in which those where `loss = auto` chose otherwise are compared."""
        return any(summary.loss == "mse" for summary in self.summaries.values())

    @property
    def loss_labels(self) -> dict[str, str]:
        """The label of the loss in the statistics of each variant, by the variant's label."""
        compares_mse = self._compares_mse
        return {
            label: "mse" if compares_mse and summary.mse_losses else summary.loss
            for (label, _), summary in self.summaries.items()
        }

    def _collect_trials(self) -> dict[str, dict[int, Trial]]:
        """Return `trials` with the losses that `loss_labels` names, without the variants that have none."""
        trials = {label: dict(by_seed) for label, by_seed in self.trials.items() if by_seed}
        for (label, seed), summary in self.summaries.items() if self._compares_mse else ():
            if summary.mse_losses and (trial := trials.get(label, {}).get(seed)):
                train_loss, test_loss = (math.inf if loss is None else loss for loss in summary.mse_losses)
                has_row_loss = trial.test_loss is not None and not summary.test_objective
                trials[label][seed] = evolve(
                    trial, train_loss=train_loss, test_loss=test_loss if has_row_loss else trial.test_loss
                )
        return trials

    def list_run_records(self) -> list[dict[str, object]]:
        """Return the JSON object of each run, ordered by seed and then by variant."""
        return [
            unstructure_state(summary) | ({"vary": settings} if label else {})
            for seed in sorted({seed for _, seed in self.summaries})
            for label, settings in self.variants.items()
            if (summary := self.summaries.get((label, seed)))
        ]

    def list_cross_validations(self) -> list[tuple[str, CrossValidation]]:
        """Return the label and the cross-validation of each run that has one, by variant and then by seed."""
        return [
            (label, cv)
            for label, by_seed in self.trials.items()
            for seed in sorted(by_seed)
            if (cv := self.summaries[label, seed].cv)
        ]

    def compute_statistics(self) -> tuple[dict[str, TrialSummary], dict[str, PairedComparison]]:
        """Return each variant's summary, and its comparison with the baseline on the seeds that both have.

        The baseline is the first variant with a trial. A variant with a different loss is not compared.
        """
        trials, loss_labels = self._collect_trials(), self.loss_labels
        baseline, summaries, comparisons = next(iter(trials), ""), {}, {}
        for label, by_seed in trials.items():
            summaries[label] = summarize_trials([by_seed[seed] for seed in sorted(by_seed)])
            seeds = sorted(trials[baseline].keys() & by_seed.keys())
            if seeds and label != baseline and loss_labels[label] == loss_labels[baseline]:
                baseline_trials = [trials[baseline][seed] for seed in seeds]
                comparisons[label] = compare_trials(baseline_trials, [by_seed[seed] for seed in seeds])
        return summaries, comparisons
