"""Grows one piecewise expert, choosing each test by a histogram of the loss's derivatives."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, random_below, random_uniform
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.runtime.boosting.features import FeatureKind

LEVELS, EITHER_SIDE = int(FeatureKind.LEVELS), int(FeatureKind.EITHER_SIDE)

# The rows of a leaf are `order[start:end]`. Its best split moves those whose coarse bin of `column`,
# minus `offset` and modulo 256, is above `limit`.
LEAF = np.dtype(
    [
        *((name, np.int64) for name in ("start", "end", "column", "offset", "limit")),
        *(
            (name, np.float64)
            for name in ("descent", "curvature", "gain", "moved_descent", "moved_curvature")
        ),
    ]
)
# A feature of the current tree. Its coarse bins merge `stride` bins each, but the first has `phase` fewer.
COLUMN = np.dtype([(name, np.int64) for name in ("feature", "kind", "stride", "phase", "first", "bin_count")])


class TreeParameters(NamedTuple):
    """How trees are grown and regularized."""

    max_leaves: int
    learning_rate: float
    penalty: float  # of a leaf's squared value, in units of curvature
    min_curvature: float  # of a leaf
    row_fraction: float  # the probability that a tree sees a row
    column_fraction: float  # the probability that a split considers a column
    max_bins: int  # the coarse bins of a numeric feature
    threshold_stride: int  # a split considers one in so many of a column's thresholds


class TreeWorkspace(NamedTuple):
    """The sample on which the current tree grows, and the state of its leaves."""

    columns: Array  # [column] of COLUMN
    coarse_bins: Array  # [column, bin]
    sample_bins: Array  # [sampled row, column]
    sample_derivatives: Array  # [sampled row, 2]: the descent and the curvature
    order: Array  # [sampled row]
    moved_rows: Array  # [sampled row]
    leaves: Array  # [leaf] of LEAF
    histograms: Array  # [leaf, 2 * coarse bin]: each column's sums of derivatives, from its `first`


def create_tree_workspace(row_count: int, column_count: int, max_leaves: int) -> TreeWorkspace:
    return TreeWorkspace(
        np.zeros(column_count, COLUMN),
        np.zeros((column_count, 256), np.uint8),
        np.empty((row_count, column_count), np.uint8),
        np.empty((row_count, 2)),
        np.empty(row_count, np.int32),
        np.empty(row_count, np.int32),
        np.zeros(max_leaves, LEAF),
        np.empty((max_leaves, 2 * 256 * column_count)),
    )


@subroutine
def select_columns(workspace: TreeWorkspace, features: Array, max_bins: int, stream: RandomStream) -> None:
    """Draw a tree's columns and their coarse bins. A row of `features` has a kind and a bin count."""
    count = first = 0
    for feature in range(len(features)):
        if random_below(stream, len(features) - feature) < len(workspace.columns) - count:
            column, kind, bin_count = workspace.columns[count], features[feature, 0], features[feature, 1]
            stride = 1 if kind == LEVELS else (bin_count + max_bins - 2) // max_bins
            column.feature, column.kind, column.stride, column.first = feature, kind, stride, first
            column.phase = random_below(stream, stride)
            coarse, remainder = 1, column.phase
            for index in range(1, bin_count):
                workspace.coarse_bins[count, index] = coarse
                column.bin_count, remainder = coarse + 1, remainder + 1
                if remainder == stride:
                    coarse, remainder = coarse + 1, 0
            count, first = count + 1, first + 2 * column.bin_count


@subroutine
@hot
def draw_sample(
    workspace: TreeWorkspace,
    bins: Array,
    rows: Array,
    descents: Array,
    curvatures: Array,
    fraction: float,
    stream: RandomStream,
) -> None:
    """Copy a random `fraction` of `rows` to the workspace, as leaf 0."""
    drawn, count, root = get_pointer(workspace.moved_rows), 0, workspace.leaves[0]
    for row in rows:
        drawn[count] = row
        count += random_uniform(stream) < fraction
    descent = curvature = 0.0
    for index in range(count):
        row, workspace.order[index] = np.uint32(drawn[index]), index
        workspace.sample_derivatives[index, 0] = descents[row]
        workspace.sample_derivatives[index, 1] = curvatures[row]
        descent, curvature = descent + descents[row], curvature + curvatures[row]
    width, sample = len(workspace.columns), get_pointer(workspace.sample_bins)
    for start in range(0, count, 1024):  # so that the rows being written stay in the CPU cache
        for column in range(width):
            values = get_pointer(bins[workspace.columns[column].feature])
            coarse = get_pointer(workspace.coarse_bins[column])
            for index in range(start, min(start + 1024, count)):
                sample[index * width + column] = coarse[values[drawn[index]]]
    root.start, root.end, root.descent, root.curvature = 0, count, descent, curvature


@inline
def _get_histogram_length(workspace: TreeWorkspace) -> Any:
    return workspace.columns[-1].first + 2 * workspace.columns[-1].bin_count


@subroutine
@hot
def _build_histogram(workspace: TreeWorkspace, leaf: int, slot: int) -> None:
    """Write the histogram of the rows of `leaf` to `histograms[slot]`."""
    width, sample = len(workspace.columns), get_pointer(workspace.sample_bins)
    histogram, order = get_pointer(workspace.histograms[slot]), get_pointer(workspace.order)
    for index in range(_get_histogram_length(workspace)):
        histogram[index] = 0.0
    for position in range(workspace.leaves[leaf].start, workspace.leaves[leaf].end):
        row = np.int64(order[position])
        derivatives = load_vector(workspace.sample_derivatives, 2 * row, 2)
        for column in range(width):
            index = workspace.columns[column].first + 2 * np.int64(sample[row * width + column])
            store_vector(histogram, index, load_vector(histogram, index, 2) + derivatives)


@inline
def _offer_split(leaf: Any, parameters: TreeParameters, descent: float, curvature: float, test: Any) -> None:
    """Make `test`, which moves `descent` and `curvature`, the split of `leaf` if it gains most so far."""
    kept_descent, kept_curvature = leaf.descent - descent, leaf.curvature - curvature
    if min(curvature, kept_curvature) >= parameters.min_curvature:
        moved, kept = curvature + parameters.penalty, kept_curvature + parameters.penalty
        gain = descent * descent * kept + kept_descent * kept_descent * moved
        if gain > leaf.gain * moved * kept:
            leaf.gain, leaf.moved_descent, leaf.moved_curvature = gain / (moved * kept), descent, curvature
            leaf.column, leaf.offset, leaf.limit = test


@subroutine
@hot
def _find_split(
    workspace: TreeWorkspace, index: int, parameters: TreeParameters, stream: RandomStream
) -> None:
    """Set the best split of leaf `index`, and its `gain`, which is 0 if no split reduces the loss."""
    leaf, histogram = workspace.leaves[index], get_pointer(workspace.histograms[index])
    leaf.gain = unsplit_gain = leaf.descent * leaf.descent / (leaf.curvature + parameters.penalty)
    required = random_below(stream, len(workspace.columns))
    for number in range(len(workspace.columns) * (leaf.curvature >= 2 * parameters.min_curvature)):
        if random_uniform(stream) >= parameters.column_fraction and number != required:
            continue
        column = workspace.columns[number]
        first, descent, curvature = column.first, 0.0, 0.0
        if column.kind == LEVELS:
            for level in range(1, column.bin_count):
                descent, curvature = histogram[first + 2 * level], histogram[first + 2 * level + 1]
                _offer_split(leaf, parameters, descent, curvature, (number, level + 1, 254))
            continue
        missing_descent, missing_curvature = histogram[first], histogram[first + 1]
        stride = min(parameters.threshold_stride, max(column.bin_count - 2, 1))
        countdown = random_below(stream, stride)
        for limit in range(column.bin_count - 2, 0, -1):
            descent += histogram[first + 2 * limit + 2]
            curvature += histogram[first + 2 * limit + 3]
            countdown -= 1
            if countdown < 0:
                countdown, test = stride - 1, (number, 1, limit - 1)
                _offer_split(leaf, parameters, descent + missing_descent, curvature + missing_curvature, test)
                if missing_curvature > 0 and column.kind == EITHER_SIDE:
                    _offer_split(leaf, parameters, descent, curvature, (number, 0, limit))
    leaf.gain -= unsplit_gain


@subroutine
@hot
def _split_leaf(workspace: TreeWorkspace, index: int, new_index: int) -> None:
    """Apply the best split of leaf `index`, and write the histograms of it and of the new leaf."""
    leaf, new = workspace.leaves[index], workspace.leaves[new_index]
    width, sample = len(workspace.columns), get_pointer(workspace.sample_bins)
    order, moved = get_pointer(workspace.order), get_pointer(workspace.moved_rows)
    column, offset, limit, end, moved_count = leaf.column, leaf.offset, leaf.limit, leaf.start, 0
    for position in range(leaf.start, leaf.end):
        row = order[position]
        is_moved = (sample[row * width + column] - offset) & 255 > limit
        order[end] = moved[moved_count] = row
        end, moved_count = end + 1 - is_moved, moved_count + is_moved
    for position in range(moved_count):
        order[end + position] = moved[position]
    new.start, new.end, new.descent, new.curvature = end, leaf.end, leaf.moved_descent, leaf.moved_curvature
    leaf.end, leaf.descent, leaf.curvature = end, leaf.descent - new.descent, leaf.curvature - new.curvature

    # Only the smaller leaf is scanned. The other's histogram is the difference from their parent's.
    is_new_smaller = moved_count < end - leaf.start
    _build_histogram(workspace, new_index if is_new_smaller else index, new_index)
    kept, other = get_pointer(workspace.histograms[index]), get_pointer(workspace.histograms[new_index])
    for cell in range(_get_histogram_length(workspace)):
        smaller, larger = other[cell], kept[cell] - other[cell]
        kept[cell], other[cell] = (larger, smaller) if is_new_smaller else (smaller, larger)


@subroutine
@hot
def grow_tree(
    workspace: TreeWorkspace,
    parameters: TreeParameters,
    stream: RandomStream,
    features: Array,
    tests: Array,
    values: Array,
) -> int:
    """Grow a tree on the sample, best split first, and return its number of splits.

    It is written to the start of `features`, `tests` and `values`, as in a `BinnedForest`.
    """
    leaves, count = workspace.leaves, 0
    _build_histogram(workspace, 0, 0)
    _find_split(workspace, 0, parameters, stream)
    while count + 1 < parameters.max_leaves:
        best = 0
        for index in range(count + 1):
            best = index if leaves[index].gain > leaves[best].gain else best
        leaf = leaves[best]
        if not leaf.gain > 0:
            break
        column, limit = workspace.columns[leaf.column], leaf.limit
        if column.kind != LEVELS:
            limit = (limit + leaf.offset) * column.stride - column.phase - leaf.offset
        features[count], tests[count, 0], tests[count, 1] = column.feature, best, count + 1
        tests[count, 2], tests[count, 3] = leaf.offset, limit
        count += 1
        _split_leaf(workspace, best, count)
        _find_split(workspace, best, parameters, stream)
        _find_split(workspace, count, parameters, stream)
    for index in range(count + 1):
        step = leaves[index].descent / (leaves[index].curvature + parameters.penalty)
        values[index] = parameters.learning_rate * step
    return count
