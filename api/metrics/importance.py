"""The permutation importance of a model's inputs. The field names of the class are keys of `run.json`."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.metrics.row_sampling import sample_weighted_rows
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.fitness.losses import compute_loss, compute_row_weights
from gramgp.support.json_values import encode_float

MIN_ROWS_PER_INPUT, MAX_ROWS_PER_INPUT = 100, 4000
MAX_REPEATS = 5  # of the permutation, if the dataset has fewer rows than the budget allows
BATCH_ROWS = 8192  # several permuted copies are predicted at once, because each call has a fixed cost


@frozen
class InputImportance:
    """By how much the loss rises when the values of the input `name` are permuted among the rows."""

    name: str
    loss_increase: float | None  # None if the loss is then not finite


def compute_importances(
    model: Predictor, dataset: Dataset, row_budget: int
) -> tuple[tuple[InputImportance, ...], int]:
    """Return the importance of each input of `model`, highest first, and the number of rows sampled.

    About `row_budget` rows are predicted in all, but at least `MIN_ROWS_PER_INPUT` for each input. There
    are no importances if the loss on the sample of `dataset` is not finite.
    """
    names = [variable.name for variable in model.inputs]
    row_limit = min(max(row_budget // (len(names) + 1), MIN_ROWS_PER_INPUT), MAX_ROWS_PER_INPUT)
    dataset = evolve(dataset, inputs={name: dataset.inputs[name] for name in names})
    sample = sample_weighted_rows(dataset, row_limit)
    row_count, repeats = len(sample), min(max(row_limit // len(dataset), 1), MAX_REPEATS)
    sample = evolve(sample, weights=compute_row_weights("errors", sample) / repeats)
    sample = sample.take(np.tile(np.arange(row_count), repeats))
    # The new values come from all of `dataset`, because the sample overrepresents rare classes.
    rng = np.random.default_rng(1)
    source_rows = np.concatenate([rng.choice(len(dataset), row_count, replace=False) for _ in range(repeats)])
    replacements = [{}, *({name: dataset.inputs[name].values[source_rows]} for name in names)]
    batches = batched(replacements, max(BATCH_ROWS // len(sample), 1), strict=False)
    base_loss, *losses = (*_compute_losses(model, sample, batch) for batch in batches)
    if not math.isfinite(base_loss):
        return (), row_count
    ranked = sorted(zip(names, losses, strict=True), key=lambda pair: -pair[1])
    return tuple(InputImportance(name, encode_float(loss - base_loss)) for name, loss in ranked), row_count


def _compute_losses(
    model: Predictor, sample: Dataset, replacements: Sequence[dict[str, Array]]
) -> list[float]:
    """Return the loss on `sample` for each of `replacements`, which maps inputs to their new values."""
    inputs: dict[str, Column] = {
        name: evolve(column, values=np.concatenate([item.get(name, column.values) for item in replacements]))
        for name, column in sample.inputs.items()
    }
    row_count = len(replacements) * len(sample)
    outputs, probabilities = model.compute_predictions(inputs, row_count)
    copies = (slice(start, start + len(sample)) for start in range(0, row_count, len(sample)))
    return [
        compute_loss(
            model.loss, outputs[rows], sample, None if probabilities is None else probabilities[rows]
        )
        for rows in copies
    ]
