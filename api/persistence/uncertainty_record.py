"""Validates the field `uncertainty` of a `model.json` against the model's formula."""

import numpy as np

from gramgp.dsl.analysis.constant_expressions import evaluate_constant_node
from gramgp.dsl.ast.expressions import Expression, ParamValue, count_nodes, fold, walk
from gramgp.runtime.model.program import Program
from gramgp.runtime.serialization import require_valid_fields
from gramgp.runtime.uncertainty.records import FittedConstant, Uncertainty, select_variables


def check_uncertainty(uncertainty: Uncertainty, program: Program) -> None:
    """Raise ValueError, which names the field, unless `uncertainty` can be that of `program`."""
    nodes, constants, noise = list(walk(program.expression)), uncertainty.constants, uncertainty.noise
    indices = [index for constant in constants for index in constant.nodes]
    spans = [*range(index, index + count_nodes(nodes[index])) for index in indices if 0 <= index < len(nodes)]
    are_disjoint = set(indices) <= set(spans) and len(set(spans)) == len(spans)
    require_valid_fields({"nodes": are_disjoint and all(constant.nodes for constant in constants)})
    is_consistent = all(_is_constant(item, nodes[index]) for item in constants for index in item.nodes)
    require_valid_fields({"constants": is_consistent})
    if noise is None:
        return
    leaves = [nodes[item.nodes[0]] for item in select_variables(constants)]
    level_counts = [len(leaf.levels) for leaf in leaves if isinstance(leaf, ParamValue) and leaf.levels]
    shared, grouped, levels = len(leaves) - len(level_counts), len(level_counts), max(level_counts, default=0)
    needs_bins = isinstance(program.problem.sigma, str)
    require_valid_fields(
        {
            "per": len({item.per for item in constants} - {None}) <= 1,
            "covariance": np.shape(uncertainty.covariance) == ((shared, shared) if shared else (0,)),
            "level_slopes": np.shape(uncertainty.level_slopes)
            == ((levels, grouped, shared) if levels else (0,)),
            "level_covariances": np.shape(uncertainty.level_covariances)
            == ((levels, grouped, grouped) if levels else (0,)),
            "variance": noise.variance >= 0,
            "degrees_of_freedom": noise.degrees_of_freedom is None or noise.degrees_of_freedom > 0,
            "default_weight": noise.default_weight > 0,
            "bin_sigmas": len(noise.bin_sigmas) == len(noise.bin_predictions) >= needs_bins,
        }
    )


def _is_constant(constant: FittedConstant, node: Expression) -> bool:
    """Return whether `node` is the number or the `param` that `constant` describes."""
    if not isinstance(node, ParamValue):
        return constant.per is None and fold(node, evaluate_constant_node) == constant.value
    if node.levels:
        return constant.per == node.param.group and len(constant.standard_errors) in (0, len(node.levels))
    return constant.per is None and constant.value == node.value
