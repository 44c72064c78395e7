"""Simple, slow reference implementations, against which the tests check the optimized algorithms."""

import math
import operator
from collections import Counter
from itertools import permutations

import numpy as np
from scipy import special

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.dsl.ast.expressions import Call, Input, LetRef, Literal, OperatorCall, Parameter, get_slots
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.types import Type


def _is_missing(value):
    return value != value


REFERENCE_OPERATORS = {
    "or": lambda a, b: 1 if 1 in (a, b) else math.nan if _is_missing(a) or _is_missing(b) else 0,
    "and": lambda a, b: 0 if 0 in (a, b) else math.nan if _is_missing(a) or _is_missing(b) else 1,
    "not": lambda a: a if _is_missing(a) else not a,
    "equal": operator.eq,
    "unequal": operator.ne,
    "less": operator.lt,
    "at_most": operator.le,
    "greater": operator.gt,
    "at_least": operator.ge,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": np.floor_divide,
    "modulo": np.remainder,
    "negate": operator.neg,
    "power": operator.pow,
    "if": lambda a, b, c: a if _is_missing(a) else b if a else c,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "erf": special.erf,
    "log10": np.log10,
    "sigmoid": special.expit,
    "sign": np.sign,
    "abs": np.abs,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
    "missing": _is_missing,
    "fill": lambda a, b: b if _is_missing(a) else a,
}


def evaluate_expression(expression, problem, rows, real=np.float64):
    """Return the value of `expression` on each row, computed in the float dtype `real`.

    A row maps input names to numbers or category labels. A missing value is NaN.
    """
    functions, lets = get_functions(problem), {let.name: let.body for let in problem.lets}
    input_types = {variable.name: variable.type for variable in problem.inputs}
    literal_types = {bool: Type.BOOL, int: Type.INT, float: Type.REAL, str: Type.CATEGORY}

    def convert_value(value):
        return value if isinstance(value, str) else real(value)

    def evaluate_node(node, row, scope):
        """Return the value and the type of `node`. `scope` has those of each parameter."""
        match node:
            case Literal(value):
                return convert_value(value), literal_types[type(value)]
            case Input(name):
                return convert_value(row[name]), input_types[name]
            case Parameter(name):
                return scope[name]
            case LetRef(name):
                return evaluate_node(lets[name], row, {})
        values, types = zip(
            *(evaluate_node(argument, row, scope) for argument in node.arguments), strict=True
        )
        if isinstance(node, Call):
            function = functions[node.function]
            bindings = zip(function.parameters, values, strict=True)
            function_scope = {parameter.name: (value, parameter.type) for parameter, value in bindings}
            return evaluate_node(function.body, row, function_scope)[0], function.return_type
        assert isinstance(node, OperatorCall)
        result_type = OPERATORS[node.operator].resolve_overload(types).return_type
        result = REFERENCE_OPERATORS[node.operator](*values)
        if result_type is Type.INT:
            result = result + 0 if abs(result) < 2**53 else math.nan
        return convert_value(result), result_type

    with np.errstate(all="ignore"):
        return [evaluate_node(expression, row, {})[0] for row in rows]


def nest_tree(tree, grammar):
    """Return a flat `tree` as nested (production, children) pairs, asserting that it is a derivation."""
    nodes = iter(tree.nodes.tolist())

    def parse_subtree(symbol, level):
        node_level, production = divmod(next(nodes), LEVEL_UNIT)
        assert (node_level, grammar.productions["symbol"][production]) == (level, symbol)
        slots = () if grammar.productions["drawn"][production] else get_slots(grammar.bodies[production])
        return production, [parse_subtree(grammar.symbols[slot], level + 1) for slot in slots]

    root = parse_subtree(0, 0)
    assert next(nodes, None) is None
    return root


def _list_nonterminal_children(node, grammar):
    """Return the (slot index, child) pairs of a nested node, without the random terminals."""
    return [(slot, child) for slot, child in enumerate(node[1]) if not grammar.productions["drawn"][child[0]]]


def compute_depth(node, grammar):
    """Return the number of non-terminals on the longest path below the nested `node`."""
    children = _list_nonterminal_children(node, grammar)
    return max((1 + compute_depth(child, grammar) for _, child in children), default=0)


def find_refinement(trees, losses, grammar):
    """Return the (production, slot index, terminal production) that grammar learning should combine, or None.

    They lie on the deepest path of the shallowest tree among those with the lowest loss.
    """
    roots = [nest_tree(tree, grammar) for tree in trees]
    _, node = min(
        zip(losses, roots, strict=True), key=lambda pair: (pair[0], compute_depth(pair[1], grammar))
    )
    parent_slot = None
    while children := _list_nonterminal_children(node, grammar):
        slot, child = max(children, key=lambda pair: compute_depth(pair[1], grammar))
        if isinstance(grammar.bodies[node[0]], OperatorCall | Call):
            parent_slot = node[0], slot
        node = child
    return parent_slot and (*parent_slot, node[0])


def compute_tournament_probabilities(fitness, size):
    """Return each program's probability of winning a tournament of `size`. Lower `fitness` is better."""
    return [
        (np.mean(fitness >= value) ** size - np.mean(fitness > value) ** size) / np.sum(fitness == value)
        for value in fitness
    ]


def compute_lexicase_probabilities(failures):
    """Return each program's selection probability over all row orders. `failures` is [program, row]."""
    probabilities = np.zeros(len(failures))
    for order in permutations(range(failures.shape[1])):
        survivors = list(range(len(failures)))
        for row in order:
            survivors = [program for program in survivors if not failures[program, row]] or survivors
        probabilities[survivors] += 1 / len(survivors)
    return probabilities / probabilities.sum()


def compute_front_ranks(points):
    """Return the index of each point's non-dominated front. Of equal points, the earlier one dominates."""

    def dominates(a, b):
        return all(map(operator.le, points[a], points[b], strict=True)) and (points[a] != points[b] or a < b)

    ranks = {}
    while remaining := [index for index in range(len(points)) if index not in ranks]:
        front = [index for index in remaining if not any(dominates(other, index) for other in remaining)]
        ranks |= dict.fromkeys(front, max(ranks.values(), default=-1) + 1)
    return [ranks[index] for index in range(len(points))]


def compute_crowding_distances(front):
    """Return the NSGA-II crowding distance of each point of one `front`."""
    distances = [0.0] * len(front)
    for values in zip(*front, strict=True):
        order = sorted(range(len(front)), key=values.__getitem__)
        distances[order[0]] = distances[order[-1]] = math.inf
        for previous, index, following in zip(order, order[1:], order[2:], strict=False):
            distances[index] += (values[following] - values[previous]) / (max(values) - min(values))
    return distances


def find_vote_winner(votes, weights):
    """Return the class with the highest total weight, or the lowest such class in a tie."""
    totals = Counter()
    for vote, weight in zip(votes, weights, strict=True):
        totals[vote] += weight
    return max(sorted(totals), key=totals.get)


def compute_vote_weights(outputs, target, order, rule, gamma):
    """Return the experts' weights after one weighted-majority pass. `outputs` has shape [expert, row]."""
    penalize = {
        "naive": lambda weight: weight,
        "additive": lambda weight: max(weight - gamma, 0),
        "multiplicative": lambda weight: gamma * weight,
    }[rule]
    weights = [1.0] * len(outputs)
    for row in order:
        votes = outputs[:, row]
        if find_vote_winner(votes, weights) != target[row]:
            pairs = zip(votes, weights, strict=True)
            weights = [weight if vote == target[row] else penalize(weight) for vote, weight in pairs]
    return weights
