"""Checks the scores of `screen_site` against least squares on the Jacobian and each candidate column."""

import operator
from functools import partial

import numpy as np
import pytest
from engine_helpers import compile_grammar, parse_population
from program_editors import HEADER, INPUTS, ROW_COUNT, TARGET, create_editor

from gramgp.runtime.screening import operator_tables as roles
from gramgp.runtime.screening.columns import LOGARITHM, TILE_WIDTH
from gramgp.runtime.screening.neighborhood import ScreeningRequest, screen_parent
from gramgp.runtime.screening.screening import ADDITIVE, CANDIDATE_DTYPE, MULTIPLICATIVE, QUADRATURE

GRAMMAR = HEADER + "E -> E + E | E * E | E / E | x | z | const()"
FUNCTIONS = {roles.ADD: operator.add, roles.MULTIPLY: operator.mul, roles.DIVIDE: operator.truediv}
SITE_COUNT = 24
COMPLEX_STEP = 1e-30
MIN_REMAINDER = 1e-4  # the share of a column outside the Jacobian's span, above which it must be scored
MIN_SCORE = 1e-3


def evaluate_node(graph, node, perturbed=None):
    """Return the values of `node` on all rows, with `COMPLEX_STEP` times i added to the node `perturbed`."""
    record, samples = graph.nodes[node], graph.samples[node]
    if record["arity"]:
        operands = (evaluate_node(graph, operand, perturbed) for operand in graph.operands[node, :2])
        values = FUNCTIONS[record["role"]](*operands)
    elif record["role"] == roles.CONSTANT:
        values = np.full(ROW_COUNT, record["value"])
    else:
        [values] = (column for column in INPUTS.values() if np.array_equal(column[: len(samples)], samples))
    return values + 1j * COMPLEX_STEP if node == perturbed else values


def solve_least_squares(columns, target):
    """Return the coefficient of the last of `columns`, and the sum of squared residuals."""
    norms = np.linalg.norm(columns, axis=1)
    matrix = np.transpose(columns) / norms
    coefficients = np.linalg.lstsq(matrix, target, rcond=1e-10)[0]
    return coefficients[-1] / norms[-1], np.sum((target - matrix @ coefficients) ** 2)


def compute_reference_scores(graph, root, loss, node, direction, columns):
    """Return the score, coefficient and remainder of each edit at a site, by column and `replaces`."""
    output = evaluate_node(graph, root)
    weights = {"mse": 1, "relative_mse": 1 / TARGET, "log_mse": 1 / output}[loss]
    residual = np.log(TARGET / output) if loss == "log_mse" else weights * (TARGET - output)
    adjoints = [weights * evaluate_node(graph, root, index).imag / COMPLEX_STEP for index in range(root + 1)]
    jacobian = [
        adjoints[index] for index in np.flatnonzero(graph.nodes["role"][: root + 1] == roles.CONSTANT)
    ]

    def compute_remainder(vector):
        return solve_least_squares(jacobian, vector)[1] / (vector @ vector)

    values, scores = evaluate_node(graph, node), {}
    contribution, loss_before = adjoints[node] * values, solve_least_squares(jacobian, residual)[1]
    factor = {ADDITIVE: 1, MULTIPLICATIVE: values, QUADRATURE: 0.5 / values}[direction]
    can_replace = direction != QUADRATURE and compute_remainder(contribution) > 1e-14
    for index, (kind, column) in columns.items():
        if kind == LOGARITHM and direction != MULTIPLICATIVE:
            continue
        change = adjoints[node] * factor * column
        for replaces in range(1 + (can_replace and kind != LOGARITHM)):
            coefficient, loss_after = solve_least_squares(
                [*jacobian, change], residual + replaces * contribution
            )
            scores[index, replaces] = loss_before / loss_after - 1, coefficient, compute_remainder(change)
    return scores


def compute_tolerance(score, remainder):
    """Return the relative error of float32, which the subtractions in `remainder` and the loss amplify."""
    return 1e-3 + 2e-6 * (1 + abs(score)) / remainder


@pytest.mark.parametrize(
    ("parent", "loss"),
    [
        ("2.5 * x / (z + 0.7) + z", "mse"),
        ("x * x + 0.8 * z + 0.3", "relative_mse"),
        ("1.2 * (0.9 * x + z) / (0.5 + 0.1 * z)", "log_mse"),  # its constants are linearly dependent
    ],
)
def test_each_lane_holds_the_best_column_with_its_least_squares_score(parent, loss):
    grammar = compile_grammar(GRAMMAR)
    editor, [tree] = create_editor(grammar, 60, loss), parse_population(grammar, parent).extract_trees()
    work = editor._create_workspace()
    tiles, records = work.screener.columns
    columns = {
        index: (records["kind"][index], scale * tiles[index // TILE_WIDTH, :ROW_COUNT, index % TILE_WIDTH])
        for index, scale in enumerate(records["scale"])
        if scale
    }
    priors = np.random.default_rng(1).uniform(0.5, 1, len(records))
    candidates = np.zeros(SITE_COUNT * TILE_WIDTH, CANDIDATE_DTYPE)
    root = screen_parent(work, ScreeningRequest(tree, 2, np.arange(len(tiles)), priors, candidates), 0, 1)
    compute_scores = partial(compute_reference_scores, work.graph, root, loss)
    sites = [site for site in candidates.reshape(-1, TILE_WIDTH) if site["score"].any()]
    assert {ADDITIVE, MULTIPLICATIVE} <= {site[0]["direction"] for site in sites}
    for site in sites:
        expected = compute_scores(site[0]["node"], site[0]["direction"], columns)
        for (column, _), (score, _, remainder) in expected.items():
            if remainder > MIN_REMAINDER:
                lower_bound = priors[column] * score * (1 - compute_tolerance(score, remainder))
                assert site[column % TILE_WIDTH]["score"] >= lower_bound - MIN_SCORE
        for candidate in site[site["score"] > MIN_SCORE]:
            score, coefficient, remainder = expected[candidate["column"], candidate["replaces"]]
            actual = candidate["score"] / priors[candidate["column"]], candidate["coefficient"]
            assert actual == pytest.approx((score, coefficient), rel=compute_tolerance(score, remainder))
