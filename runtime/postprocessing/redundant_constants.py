"""Sets to 1 each constant whose scale the `param`s absorb, such as `c` in `c / (a + b * x)`."""

from itertools import islice, product

import numpy as np

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree, repeat_tree
from gramgp.runtime.fitness.param_evaluator import ParamEvaluator
from gramgp.runtime.postprocessing.constant_refitting import get_bounds
from gramgp.runtime.postprocessing.constant_rounding import compute_loss_limit

MAX_TRIALS = 81  # every scaling of four `param`s


def normalize_redundant_constants(tree: Tree, loss: float, evaluator: ParamEvaluator) -> Tree:
    """Return `tree` with 1 for each constant whose `param`s can be scaled so that it keeps its `loss`."""
    productions, limit = tree.nodes % LEVEL_UNIT, compute_loss_limit(loss, evaluator, 0.01)
    masks = np.equal.outer(list(evaluator.grammar.params), productions)
    masks = masks[masks.any(axis=1)]
    exponents = np.array(list(islice(product((0, -1, 1), repeat=len(masks)), MAX_TRIALS))) @ masks
    nodes = evaluator.find_redundant_constants(tree) if len(masks) else np.zeros(0, int)
    for node, low, high in zip(nodes, *get_bounds(tree, nodes, evaluator.grammar), strict=True):
        if tree.values[node] in (0, 1) or not low <= 1 <= high:
            continue
        trials = repeat_tree(tree, len(exponents))
        with np.errstate(over="ignore"):
            values = np.nan_to_num(tree.values * tree.values[node] ** exponents)
        values[:, node] = 1
        trials.values[: values.size] = values.ravel()
        evaluator.measure_losses(trials)
        for index in np.flatnonzero(trials.losses <= limit)[:1].tolist():
            tree = evaluator.update_typical_values(trials.extract_tree(index))
    return tree
