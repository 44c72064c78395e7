"""The holdout split, and the fingerprint by which a learnt grammar identifies its training rows."""

import zlib
from typing import NamedTuple, Self

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.config.settings import FINGERPRINT_PATTERN, Settings
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_BLOCK_ROWS = 1 << 15


class TrainingFingerprint(NamedTuple):
    """The parameters of a holdout split and a digest of its training rows: the value of `trained_on`."""

    row_count: int
    test_count: int
    seed: int
    digest: str

    def __str__(self) -> str:
        return f"rows{self.row_count}_test{self.test_count}_seed{self.seed}_{self.digest}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the fingerprint that `str` formats as `text`."""
        match = FINGERPRINT_PATTERN.fullmatch(text)
        assert match is not None  # the setting has been validated
        return cls(int(match["rows"]), int(match["test"]), int(match["seed"]), match["digest"])

    def find_training_rows(self, dataset: Dataset) -> Array:
        """Return a mask of the fingerprinted training rows. It is all false if `dataset` is another table.

        The table may have had rows appended since.
        """
        is_training = np.zeros(len(dataset), np.bool_)
        if self.test_count < self.row_count <= len(dataset):
            original = dataset.take(slice(self.row_count))
            is_candidate = ~_draw_test_mask(original, self.test_count, create_dataset_rng(self.seed))
            if _compute_digest(original.take(is_candidate)) == self.digest:
                is_training[: self.row_count] = is_candidate
        return is_training


class HoldoutSplit(NamedTuple):
    """A mask of the test rows, and the seed that it was drawn with."""

    is_test: Array
    seed: int


def create_dataset_rng(seed: int) -> np.random.Generator:
    """Return the generator that draws and splits the rows of the run with `seed`."""
    return np.random.default_rng([seed, 0])


def split_holdout(dataset: Dataset, settings: Settings, seed: int, rng: np.random.Generator) -> HoldoutSplit:
    """Choose the `holdout` fraction of `dataset` for testing. `rng` comes from `create_dataset_rng(seed)`.

    On the table that `trained_on` identifies, the previous run's seed replaces `seed`. Raises GramgpError
    if that run trained on any of the test rows.
    """
    if not settings.holdout:
        return HoldoutSplit(np.zeros(len(dataset), np.bool_), 0)
    previous = settings.trained_on and TrainingFingerprint.parse(settings.trained_on)
    if previous and previous.test_count and previous.row_count == len(dataset) and previous.seed != seed:
        seed, rng = previous.seed, create_dataset_rng(previous.seed)
    test_count = min(max(round(settings.holdout * len(dataset)), 1), len(dataset) - 1)
    is_test = _draw_test_mask(dataset, test_count, rng)
    require_unseen_test_rows(dataset, is_test, settings, f"`holdout = {settings.holdout:g}`")
    return HoldoutSplit(is_test, seed)


def require_unseen_test_rows(dataset: Dataset, is_test: Array, settings: Settings, source: str) -> None:
    """Raise GramgpError if `trained_on` covers a test row. `source` names where the test rows come from."""
    if not settings.trained_on:
        return
    previous = TrainingFingerprint.parse(settings.trained_on)
    if seen_count := int((previous.find_training_rows(dataset) & is_test).sum()):
        is_repeatable = previous.test_count and previous.row_count == len(dataset)
        raise GramgpError(
            f"{source} cannot give a test loss: the grammar or a `start` program was learnt from "
            f"{seen_count:,} of those {int(is_test.sum()):,} rows. Test on a table of new rows, or set "
            f"`holdout = {previous.test_count / previous.row_count if is_repeatable else 0:.10g}`"
        )


def compute_fingerprint(dataset: Dataset, split: HoldoutSplit) -> TrainingFingerprint:
    """Return the fingerprint of the training part of `dataset`. It holds no value of a test row."""
    test_count = int(split.is_test.sum())
    digest = _compute_digest(dataset.take(~split.is_test) if test_count else dataset)
    return TrainingFingerprint(len(dataset), test_count, split.seed, digest)


def restrict_classes(train: Dataset, test: Dataset | None) -> tuple[Dataset, Dataset | None]:
    """Recode a categorical target so that `train` has only the classes that occur in it.

    The other classes follow those in the labels of `test`.
    """
    if train.target.type is not Type.CATEGORY:
        return train, test
    is_present = np.bincount(train.target.values.astype(np.intp), minlength=train.class_count) > 0
    if is_present.all():
        return train, test
    order = np.argsort(~is_present, kind="stable")
    labels = tuple(train.target.labels[code] for code in order)
    new_codes = np.argsort(order).astype(np.float64)

    def recode_target(dataset: Dataset, class_count: int) -> Dataset:
        values = new_codes[dataset.target.values.astype(np.intp)]
        return evolve(dataset, target=Column(Type.CATEGORY, values, labels[:class_count]))

    return recode_target(train, int(is_present.sum())), recode_target(test, len(labels)) if test else None


def degrade_training_set(
    train: Dataset, settings: Settings, rng: np.random.Generator, is_formula: bool
) -> Dataset:
    """Return `train` after subsampling by `train_cases` and label flipping by `label_noise`."""
    if count := settings.train_cases:
        if count > len(train):
            raise GramgpError(f"`train_cases = {count}` is more than the {len(train):,} rows available")
        train = train.take(np.sort(rng.choice(len(train), count, replace=False)))
    if not settings.label_noise:
        return train
    if not is_formula or train.target.type is not Type.BOOL:
        raise GramgpError("`label_noise` needs a `bool` target formula, and this problem has none")
    labels = train.target.values.copy()
    flipped = rng.choice(len(train), round(settings.label_noise * len(train)), replace=False)
    labels[flipped] = 1 - labels[flipped]
    return evolve(train, target=evolve(train.target, values=labels))


def _draw_test_mask(dataset: Dataset, test_count: int, rng: np.random.Generator) -> Array:
    """Return a mask of `test_count` random rows, stratified by class."""
    is_test = np.zeros(len(dataset), np.bool_)
    order = rng.permutation(len(dataset))
    if dataset.class_count:
        order = order[dataset.target.values[order].argsort(kind="stable")]
    positions = (np.arange(test_count) + rng.random()) * len(dataset) / max(test_count, 1)
    is_test[order[positions.astype(np.intp)]] = True
    return is_test


def _compute_digest(dataset: Dataset) -> str:
    """Return 12 hexadecimal digits that depend on the rows' values, and not on their order or their codes."""
    columns = [dataset.target, *(dataset.inputs[name] for name in sorted(dataset.inputs))]
    label_hashes = [
        np.array(
            [*(zlib.crc32(format_label(label).encode(errors="replace")) for label in column.labels), -1.0]
        )
        for column in columns
    ]
    total = 0
    for start in range(0, len(dataset), _HASH_BLOCK_ROWS):
        hashes = np.ones(min(_HASH_BLOCK_ROWS, len(dataset) - start), np.uint64)
        for column, hash_by_code in zip(columns, label_hashes, strict=True):
            values = column.values[start : start + _HASH_BLOCK_ROWS].astype(np.float64, copy=False)
            if column.type is Type.CATEGORY:
                values = hash_by_code[np.nan_to_num(values, nan=-1).astype(np.intp)]
            hashes ^= values.view(np.uint64)
            hashes ^= hashes >> np.uint64(32)
            hashes *= _HASH_MULTIPLIER
        total += int((hashes ^ (hashes >> np.uint64(32))).sum())
    return f"{total % 2**48:012x}"
