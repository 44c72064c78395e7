"""Snaps the constants of a formula to 0, to simple values and to each other, where the data allows it.

A constant is held if its value is 0 or simple. The others are free, and are refitted after each snap.
"""

import math
from collections.abc import Container, Iterator
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.analysis.constant_expressions import is_pi_shadowed
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, walk
from gramgp.runtime.fitness.native import PointwiseEvaluator
from gramgp.runtime.postprocessing import constant_refitting as refitting
from gramgp.runtime.postprocessing.algebra.spelling import MAX_INTEGER_LITERAL
from gramgp.runtime.postprocessing.algebraic_simplifier import MAX_ATTEMPTS, AlgebraicSimplifier
from gramgp.runtime.postprocessing.constant_refitting import ConstantFit, ConstantRefitter
from gramgp.runtime.postprocessing.constant_rounding import compute_loss_limit, measure_tree
from gramgp.runtime.postprocessing.simple_values import SimpleValue, get_simple_values

MAX_DEVIANCE = 12  # of any one snap; a true value exceeds it once in 2,000 times
TIE_TOLERANCE = 0.05  # as in `SimpleValue`, for the ratio of two constants
TIE_EXPONENTS = (1, 2)  # `a / sqrt(x + a ** 2)` has one constant too
SEARCH_RADIUS = 10  # in standard errors
# An exponent this close to a multiple of 0.5 snaps however significant the difference is, because systematic
# errors in measurements explain it better than a law does.
NEGLIGIBLE_EXPONENT_ERROR = 5e-4
MAX_REJECTIONS, MAX_SNAPS = 3, 24  # for one program; the second counts rejected snaps too
MARKER_SCALE = (
    1e100  # its multiples identify constants in a decoded tree, as no production has such an exponent
)
TOLERANCE_SHARE = 0.5  # the fraction of the post-processing tolerance that one step may use


class _Snap(NamedTuple):
    """Sets `constant` to `factor` times the magnitude of `partner` to the power `exponent`."""

    constant: int  # like `partner`, an index into the free constants
    factor: float
    max_deviance: float
    predicted_deviance: float
    partner: int = 0
    exponent: int = 0

    def compute_value(self, tree: Tree, nodes: Array) -> float:
        """Return the snapped value in `tree`, whose free constants are at the indices `nodes`."""
        return self.factor * math.prod([abs(float(tree.values[nodes[self.partner]]))] * self.exponent)


class ConstantSnapper:
    """Snaps the constants of formulas on the rows of `evaluator`, and simplifies the results."""

    def __init__(self, evaluator: PointwiseEvaluator, simplifier: AlgebraicSimplifier) -> None:
        self._evaluator, self._simplifier, self._refitter = evaluator, simplifier, ConstantRefitter(evaluator)
        self._grammar = evaluator.grammar
        names = simplifier.operators.union([] if is_pi_shadowed(self._grammar.problem) else ["pi"])
        self._tables = {is_exponent: get_simple_values(is_exponent, names) for is_exponent in (False, True)}
        self._roles: dict[bytes, dict[int, bool]] = {}  # the results of `_classify_constants`, by derivation

    def fit_normal_form(self, tree: Tree, loss: float, max_attempts: int) -> ConstantFit:
        """Return the fit of `tree`, whose loss is `loss`, simplified with `max_attempts`."""
        fit = self._refit(self._simplify(tree, loss, max_attempts))
        if fit.loss > compute_loss_limit(loss, self._evaluator):  # it needs a nearly simple value as it is
            return self._refitter.refit(tree, loss, fit.nodes[:0])
        return fit

    def snap_constants(self, fit: ConstantFit) -> ConstantFit:
        """Return `fit`, which is in normal form, after each justified snap."""
        evaluator, stop_at, rejection_count = self._evaluator, self._evaluator.stop_at, 0
        is_capped = evaluator.settings.recommend == "loss" or (stop_at is not None and fit.loss <= stop_at)
        max_loss = compute_loss_limit(fit.loss, evaluator, TOLERANCE_SHARE) if is_capped else math.inf
        rejected: set[int] = set()  # the nodes of the current tree whose snaps have failed
        for _ in range(MAX_SNAPS):
            if rejection_count == MAX_REJECTIONS or not (snap := self._choose_snap(fit, rejected)):
                break
            if result := self._apply_snap(fit, snap, max_loss):
                if not np.array_equal(result.tree.nodes, fit.tree.nodes):
                    rejected.clear()
                fit = result
            else:
                rejected.add(fit.nodes[snap.constant])
                rejection_count += 1
        return fit

    def list_simple_values(self, tree: Tree) -> set[SimpleValue]:
        """Return the simple values that real constants of `tree` have."""
        return set(filter(None, self._match_simple_values(tree).values()))

    def find_free_constants(self, tree: Tree, held: Container[SimpleValue] | None = None) -> Array:
        """Return the indices of the real constants of `tree`, except 0 and simple values.

        If `held` is given, a simple value that is not among them counts as free.
        """
        nodes = [
            node
            for node, simple in self._match_simple_values(tree).items()
            if tree.values[node] and (simple is None or (held is not None and simple not in held))
        ]
        return np.array(nodes, np.int64)

    def spell_constant(self, snapped: Container[SimpleValue], value: float, is_exponent: bool) -> Expression:
        """Return the exact spelling of `value` if it is among `snapped`, and otherwise its literal.

        As in the spelling of a normal form, ±1 and whole exponents are integers.
        """
        if abs(value) == 1 or (is_exponent and value.is_integer() and abs(value) <= MAX_INTEGER_LITERAL):
            return Literal(round(value))
        simple = self._tables[is_exponent].find_equal(value)
        return simple.build_expression(value < 0) if simple and simple in snapped else Literal(value)

    def _match_simple_values(self, tree: Tree) -> dict[int, SimpleValue | None]:
        """Return the simple value of each real constant of `tree`, or None, by the index of its node."""
        roles = self._classify_constants(tree).items()
        return {node: self._tables[is_exponent].find_equal(tree.values[node]) for node, is_exponent in roles}

    def _classify_constants(self, tree: Tree) -> dict[int, bool]:
        """Return whether each real constant of `tree` is an exponent, by the index of its node."""
        if (key := tree.nodes.tobytes()) not in self._roles:
            nodes, values, exponents = self._evaluator.find_constants(tree), tree.values.copy(), set()
            values[nodes] = MARKER_SCALE * (1 + nodes)
            for node in walk(decode_tree(tree._replace(values=values), self._grammar)):
                match node:
                    case OperatorCall("power", (_, Literal(float() as exponent))):
                        exponents.add(exponent)
            self._roles[key] = {node: values[node] in exponents for node in nodes.tolist()}
        return self._roles[key]

    def _choose_snap(self, fit: ConstantFit, rejected: set[int]) -> _Snap | None:
        """Return the snap with most deviance to spare. Two constants are tied only if no other is left."""

        def is_eligible(snap: _Snap) -> bool:
            if snap.predicted_deviance >= snap.max_deviance or (node := fit.nodes[snap.constant]) in rejected:
                return False
            low, high = refitting.get_bounds(fit.tree, node, self._grammar)
            return bool(low <= snap.compute_value(fit.tree, fit.nodes) <= high)

        for generate_snaps in (self._generate_value_snaps, _generate_ties) if len(fit.nodes) else ():
            if snaps := list(filter(is_eligible, generate_snaps(fit))):
                return max(snaps, key=lambda snap: snap.max_deviance - snap.predicted_deviance)
        return None

    def _generate_value_snaps(self, fit: ConstantFit) -> Iterator[_Snap]:
        """Yield the snap of each free constant to 0, and to each simple value nearby."""
        is_exponent = self._classify_constants(fit.tree)
        max_zero_deviance = min(math.log(self._refitter.row_count), MAX_DEVIANCE)  # Schwarz's criterion
        for index, node in enumerate(fit.nodes.tolist()):
            value, error = float(fit.tree.values[node]), math.sqrt(fit.covariance[index, index])
            yield _Snap(index, 0.0, max_zero_deviance, fit.predict_deviance(1 / error))
            # The more constants a formula has, the likelier it is that one is near a simple value by chance.
            share, slack = (1, NEGLIGIBLE_EXPONENT_ERROR) if is_exponent[node] else (1 / len(fit.nodes), 0)
            radius = max(SEARCH_RADIUS * error * abs(value), slack)
            for simple in self._tables[is_exponent[node]].find_near(value, radius):
                ratio = simple.value / abs(value)
                if error < share * simple.tolerance * ratio:
                    max_deviance = _compute_max_deviance(share * simple.tolerance, error / ratio)
                    deviance = fit.predict_deviance((ratio - 1) / error)
                    if abs(simple.value - abs(value)) < slack and not simple.value % 0.5:
                        max_deviance = max(max_deviance, deviance + 1)
                    yield _Snap(index, math.copysign(simple.value, value), max_deviance, deviance)

    def _apply_snap(self, fit: ConstantFit, snap: _Snap, max_loss: float) -> ConstantFit | None:
        """Return `fit` after `snap`, or None if it then fits too badly or has as many free constants."""
        node, constraint = fit.nodes[snap.constant], np.zeros(len(fit.nodes))
        constraint[snap.partner] -= snap.exponent
        constraint[snap.constant] += 1
        response = fit.covariance @ constraint
        shift = snap.compute_value(fit.tree, fit.nodes) / fit.tree.values[node] - 1
        # The linear prediction of the other constants is the better start, unless the fit is far from linear.
        changes = response * (shift / (constraint @ response))
        starts = [
            refitting.move_constants(fit.tree, fit.nodes, share * changes, self._grammar) for share in (1, 0)
        ]
        for start in starts:
            start.values[node] = snap.compute_value(start, fit.nodes)
        tree, loss = refitting.find_best_tree(starts, self._evaluator)
        result = self._refit(self._simplify(tree, loss) if snap.exponent else tree)
        is_justified = result.loss <= max_loss and fit.compute_deviance(result.loss) <= snap.max_deviance
        if not is_justified or len(result.nodes) >= len(fit.nodes):
            return None
        simplified = self._simplify(result.tree, result.loss)
        return result if simplified is result.tree else self._refit(simplified)

    def _simplify(self, tree: Tree, loss: float, max_attempts: int = MAX_ATTEMPTS) -> Tree:
        """Return `tree`, whose loss is `loss`, simplified. If nothing changes, it is the same object."""
        limit = compute_loss_limit(loss, self._evaluator, TOLERANCE_SHARE)

        def is_acceptable(rewritten: Tree) -> bool:
            return measure_tree(rewritten, self._evaluator) <= limit

        return self._simplifier.simplify(tree, is_acceptable, max_attempts=max_attempts)[1]

    def _refit(self, tree: Tree) -> ConstantFit:
        """Fit the free constants of `tree`, after removing any rounding error from the simple ones."""
        tree = tree._replace(values=tree.values.copy())
        for node, simple in self._match_simple_values(tree).items():
            if simple:
                tree.values[node] = math.copysign(simple.value, tree.values[node])
        return self._refitter.refit(tree, measure_tree(tree, self._evaluator), self.find_free_constants(tree))


def _generate_ties(fit: ConstantFit) -> Iterator[_Snap]:
    """Yield the snap of each free constant to the magnitude, and to the square, of each other one."""
    values, covariance = fit.tree.values[fit.nodes].tolist(), fit.covariance.tolist()
    for (index, partner), exponent in product(permutations(range(len(values)), 2), TIE_EXPONENTS):
        variance = covariance[index][index] + exponent**2 * covariance[partner][partner]
        variance -= 2 * exponent * covariance[index][partner]
        if 0 < variance < TIE_TOLERANCE**2 and (exponent > 1 or index < partner):
            error = math.sqrt(variance)
            difference = math.log(abs(values[index])) - exponent * math.log(abs(values[partner]))
            deviances = _compute_max_deviance(TIE_TOLERANCE, error), fit.predict_deviance(difference / error)
            yield _Snap(index, math.copysign(1, values[index]), *deviances, partner, exponent)


def _compute_max_deviance(tolerance: float, error: float) -> float:
    """Return the deviance up to which a match is no coincidence, given the relative standard `error`.

    The Bayes factor of a match is proportional to `exp(-deviance / 2) / error`.
    """
    return min(2 * math.log(tolerance / error), MAX_DEVIANCE)
