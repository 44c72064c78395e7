"""Centers, optimizes and rounds the thresholds of a finished program's comparisons."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve, field, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import LISTED_VALUE, REAL_VALUE
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.ast.expressions import (
    Const,
    Expression,
    Input,
    Integer,
    Literal,
    OperatorCall,
    ParamValue,
    map_leaves,
    walk,
)
from gramgp.runtime.data.column import RowIndex
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.losses import compute_row_weights
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.postprocessing.constant_rounding import measure_variants
from gramgp.runtime.postprocessing.model_selection import LOSS_TIE_RATIO
from gramgp.support.rounding import round_to_digits

ORDERING_OPERATORS = frozenset({"less", "at_most", "greater", "at_least"})
CENTERING_RADIUS = 64  # candidate thresholds that `center_splits` tries on each side
MAX_CENTERING_ROWS = 4096  # with more rows, the intervals of equal loss are too narrow to be worth the time
REFINEMENT_RADIUS = 16_384  # rows on each side of a threshold that one pass of `refine` considers
MAX_REFINEMENT_PASSES = 4
_MARKER = 1.2345e300  # its multiples identify constants in a program's expression


class Comparison(NamedTuple):
    """A comparison of `operand` with the threshold that a tree holds at index `node`."""

    node: int
    operand: Expression
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of the threshold
    is_integer: bool = False


def center_splits(tree: Tree, loss: float, evaluator: FitnessEvaluator) -> Tree:
    """Return `tree` with each numeric `split()` at the middle of the adjacent thresholds that attain `loss`.

    That maximizes the margin for new rows. Above `MAX_CENTERING_ROWS` rows, `tree` is returned unchanged.
    """
    if len(evaluator.dataset) > MAX_CENTERING_ROWS:
        return tree
    grammar = evaluator.grammar
    for node, *_ in _find_numeric_splits(tree, grammar):
        production = grammar.productions[tree.nodes[node] % LEVEL_UNIT]
        choices = grammar.tables.choices[int(production["low"]) : int(production["high"])]
        index = int(choices.searchsorted(tree.values[node]))
        window = choices[max(index - CENTERING_RADIUS, 0) : index + CENTERING_RADIUS]
        current = min(index, CENTERING_RADIUS)
        end = current + _count_ties(tree, node, window[current:], loss, evaluator)
        if end > current:
            start = current - _count_ties(tree, node, window[:current][::-1], loss, evaluator)
            middle = (window[start] + window[min(end, len(window) - 1)]) / 2
            best = start + np.abs(window[start:end] - middle).argmin()
            tree = measure_variants(tree, node, window[[best]], evaluator).extract_tree(0)
    return tree


def _count_ties(tree: Tree, node: int, values: Array, loss: float, evaluator: FitnessEvaluator) -> int:
    """Return how many leading `values` attain `loss` at index `node`. They are tried in growing batches."""
    count = 0
    while count < len(values):
        batch = values[count : count + 2 + count // 2]
        worse = np.flatnonzero(measure_variants(tree, node, batch, evaluator).losses > loss * LOSS_TIE_RATIO)
        if len(worse):
            return count + int(worse[0])
        count += len(batch)
    return count


class _OperandValues(NamedTuple):
    """The value of a comparison's operand on each row, and the finite ones in ascending order."""

    row_values: Array
    sorted_values: Array


class _ThresholdModel(NamedTuple):
    """A program that is compiled once, with a `const()` in place of the threshold at each of `slot_nodes`."""

    ensemble: Ensemble
    slot_nodes: Array
    dataset: Dataset
    weights: Array  # that the loss gives the rows of `dataset`

    def measure_rows(self, tree: Tree, node: int, thresholds: Sequence[float], rows: RowIndex) -> Array:
        """Return the weighted losses of `rows` as [threshold, row], with each of `thresholds` at `node`."""
        values = np.where(
            self.slot_nodes == node, np.array(thresholds)[:, None], tree.values[self.slot_nodes]
        )
        return self.ensemble.compute_variant_losses(values, self.dataset.take(rows)) * self.weights[rows]


@frozen(eq=False)
class ThresholdRefiner:
    """Adjusts the thresholds of programs using every row of a dataset, whatever sample the search used."""

    _grammar: CompiledGrammar
    _dataset: Dataset
    _create_model: Callable[[Tree], Ensemble]  # returns a tree's model, with its leaves fitted to the dataset
    _operands: dict[Expression, _OperandValues] = field(init=False, factory=dict)

    def round_splits(self, tree: Tree) -> Tree:
        """Move each real `split()` from an observed value to a short decimal below the next such value."""
        for node, operand, _, is_integer in _find_numeric_splits(tree, self._grammar):
            values = self._evaluate_operand(operand).sorted_values
            index = int(values.searchsorted(tree.values[node], "right"))
            if not is_integer and 0 < index < len(values) and values[index - 1] == tree.values[node]:
                tree = _replace_value(tree, node, choose_threshold(values[index - 1], values[index], values))
        return tree

    def refine(self, tree: Tree, max_passes: int) -> Tree:
        """Return `tree` after coordinate descent on its thresholds, which ends when a pass lowers no loss."""
        comparisons = [*_find_numeric_splits(tree, self._grammar), *self._find_constant_thresholds(tree)]
        if not comparisons:
            return tree
        template, slot_nodes = self._create_template(tree, [comparison.node for comparison in comparisons])
        dataset = evolve(
            self._dataset, inputs={x.name: self._dataset.inputs[x.name] for x in template.inputs}
        )
        for _ in range(max_passes):
            model, has_improved = evolve(self._create_model(tree), experts=(template,)), False
            variants = _ThresholdModel(model, slot_nodes, dataset, compute_row_weights(model.loss, dataset))
            for comparison in comparisons:
                tree, gain = self._optimize_threshold(tree, comparison, variants)
                has_improved |= gain > 0
            if not has_improved:
                break
        return tree

    def _create_template(self, tree: Tree, nodes: list[int]) -> tuple[Program, Array]:
        """Return the program of `tree` with a `const()` for each threshold at `nodes`, and their nodes."""
        values, slot_nodes = tree.values.copy(), list[int]()
        values[nodes] = _MARKER * (1 + np.array(nodes))
        node_by_marker: dict[object, int] = dict(zip(values[nodes].tolist(), nodes, strict=True))

        def replace_marker(leaf: Expression) -> Expression:
            if not (isinstance(leaf, Literal) and leaf.value in node_by_marker):
                return leaf
            slot_nodes.append(node_by_marker[leaf.value])
            return Const()

        expression = map_leaves(decode_tree(tree._replace(values=values), self._grammar), replace_marker)
        return Program(expression, self._grammar.problem), np.array(slot_nodes)

    def _optimize_threshold(
        self, tree: Tree, comparison: Comparison, model: _ThresholdModel
    ) -> tuple[Tree, float]:
        """Return `tree` with the best threshold within `REFINEMENT_RADIUS` rows, and the decrease in loss."""
        node, operand, (lower_bound, upper_bound), is_integer = comparison
        row_values, values = self._evaluate_operand(operand)
        if not len(values):
            return tree, 0.0
        index = int(values.searchsorted(tree.values[node]))
        lowest = values[max(index - REFINEMENT_RADIUS, 0)]
        highest = values[min(index + REFINEMENT_RADIUS, len(values) - 1)]
        is_in_window = (lowest <= row_values) & (row_values <= highest)
        rows = slice(None) if is_in_window.all() else np.flatnonzero(is_in_window)
        thresholds = highest + 1 + abs(highest), lowest - 1 - abs(lowest), tree.values[node]
        if_below, if_above, current_losses = model.measure_rows(tree, node, thresholds, rows)
        current_loss = current_losses.sum()
        if not np.isfinite(if_below + if_above).all():  # the comparison guards a partial operator
            return tree, 0.0
        # Only the rows whose loss depends on their side delimit the candidate intervals.
        is_affected = if_below != if_above
        affected_values = row_values[rows][is_affected]
        edges = np.unique(np.append(affected_values, (lowest, highest)))
        deltas = (if_below - if_above)[is_affected]
        changes = np.bincount(edges.searchsorted(affected_values), deltas, len(edges))
        losses = if_above.sum() + changes.cumsum()[:-1]
        lows, highs = np.maximum(edges[:-1], lower_bound), np.minimum(edges[1:], upper_bound)
        losses[lows >= highs] = np.inf
        tolerance = 1e-12 * current_loss
        if not losses.min(initial=np.inf) <= current_loss + tolerance:
            return tree, 0.0
        ties = np.flatnonzero(losses <= losses.min() + tolerance)
        best = ties[np.abs(lows[ties] - tree.values[node]).argmin()]
        threshold = choose_threshold(lows[best], highs[best], values)
        gain = float(current_loss - losses[best] - tolerance)
        return _replace_value(tree, node, np.floor(threshold) if is_integer else threshold), gain

    def _find_constant_thresholds(self, tree: Tree) -> Iterator[Comparison]:
        """Yield each `const` of `tree` that is compared directly with an expression of the inputs."""
        if not any(any(_find_orderings(body)) for body in self._grammar.bodies):
            return
        productions = self._grammar.productions[tree.nodes % LEVEL_UNIT]
        for node in np.flatnonzero(productions["value"] == REAL_VALUE).tolist():
            marked = decode_tree(_replace_value(tree, node, _MARKER), self._grammar)
            for left, right in _find_orderings(marked):
                operand = right if left == Literal(_MARKER) else left
                kinds = set(map(type, walk(operand)))  # a `param` has its final value only later
                if Literal(_MARKER) in (left, right) and Input in kinds and ParamValue not in kinds:
                    yield Comparison(node, operand, (productions["low"][node], productions["high"][node]))

    def _evaluate_operand(self, operand: Expression) -> _OperandValues:
        if operand not in self._operands:
            batch = BatchEvaluator([operand], self._grammar.problem)
            [values] = batch.evaluate(self._dataset.inputs, len(self._dataset))
            self._operands[operand] = _OperandValues(values, np.sort(values[np.isfinite(values)]))
        return self._operands[operand]


def choose_threshold(low: float, high: float, observed: Array) -> float:
    """Return a short decimal near the middle of (low, high) that is not in the sorted array `observed`."""
    middle, radius = low / 2 + high / 2, high / 4 - low / 4
    roundings = (round_to_digits(middle, digits) for digits in range(1, 18))
    threshold = 0.0 if abs(middle) <= radius else next(x for x in roundings if abs(x - middle) <= radius)
    index = int(observed.searchsorted(threshold))
    if not low < threshold < high:  # no float lies between them
        return low
    if index < len(observed) and observed[index] == threshold:
        successor = observed[observed.searchsorted(threshold, "right") :][:1]
        return choose_threshold(threshold, successor.min(initial=high), observed)
    return threshold


def _find_numeric_splits(tree: Tree, grammar: CompiledGrammar) -> Iterator[Comparison]:
    """Yield each `split()` of `tree` that compares an input with a threshold drawn from its values."""
    for node, production in enumerate((tree.nodes % LEVEL_UNIT).tolist()):
        match grammar.bodies[production]:
            case OperatorCall("at_most", (operand, threshold)):
                if grammar.productions["value"][production] == LISTED_VALUE:
                    yield Comparison(node, operand, is_integer=isinstance(threshold, Integer))


def _find_orderings(expression: Expression) -> Iterator[tuple[Expression, ...]]:
    """Yield the two operands of each `<`, `<=`, `>` and `>=` in `expression`."""
    for part in walk(expression):
        if isinstance(part, OperatorCall) and part.operator in ORDERING_OPERATORS:
            yield part.arguments


def _replace_value(tree: Tree, node: int, value: float) -> Tree:
    """Return a copy of `tree` that holds `value` at index `node`."""
    values = tree.values.copy()
    values[node] = value
    return tree._replace(values=values)
