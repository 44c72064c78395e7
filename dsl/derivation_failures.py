"""Explains why an expression, such as a `start` program, does not derive from a grammar."""

from collections import defaultdict
from typing import NamedTuple

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, OperatorCall
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.expression_parser import DerivationParser, MatchTree
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.support.messages import format_name_list


class DerivationFailure(NamedTuple):
    """The subexpression that keeps a program from deriving, and a message that names it."""

    part: Expression
    reason: str


def check_starts(problem: Problem, collector: DiagnosticCollector) -> None:
    """Report each `start` program that does not derive. Nothing is checked if `collector` has errors."""
    if not (problem.starts and problem.rules) or collector.error_count:
        return
    parser = DerivationParser(problem)
    for program in problem.starts:
        if parser.parse(program) is None:
            part, reason = explain_failure(program, parser)
            message = f"this program does not derive from `{problem.rules[0].name}`: {reason}"
            collector.error(part.span or program.span, message)


def explain_failure(expression: Expression, parser: DerivationParser) -> DerivationFailure:
    """Return the first innermost part of `expression` that fits no production of `parser`, and the reason.

    `expression` must not derive from the start rule. Text is not divided into parts.
    """
    tree = parser.build_match_tree(expression)
    patterns = map(parser.get_pattern_node, tree.matches)
    if rules := [pattern.name for pattern in patterns if isinstance(pattern, ast.NonterminalRef)]:
        return DerivationFailure(expression, f"it derives only from {format_name_list(rules)}")
    if not tree.matches and not isinstance(tree.node, ast.Template):
        while unmatched := [child for child in tree.children if not child.matches]:
            tree = unmatched[0]
    node, reason = tree.node, f"no rule derives `{print_expression(tree.node)}`"
    if tree.matches or not isinstance(node, OperatorCall | ast.Call):
        return DerivationFailure(node, reason)
    name = OPERATORS[node.operator].spelling if isinstance(node, OperatorCall) else node.function
    if not (signatures := parser.list_argument_patterns(node)):
        return DerivationFailure(node, f"{reason}, because no alternative uses `{name}`")
    return _find_mismatched_argument(tree, name, signatures, parser) or DerivationFailure(node, reason)


def _find_mismatched_argument(
    call: MatchTree, name: str, signatures: list[tuple[int, ...]], parser: DerivationParser
) -> DerivationFailure | None:
    """Return the smallest argument of `call` that alone keeps it from matching one of `signatures`."""
    expected: dict[int, list[str]] = defaultdict(list)  # the texts of patterns, by argument index
    for patterns in signatures:
        match [index for index, child in enumerate(call.children) if patterns[index] not in child.matches]:
            case [index]:
                expected[index].append(print_expression(parser.get_pattern_node(patterns[index])))
    if not expected:
        return None
    index = min(expected, key=lambda index: ast.count_nodes(call.children[index].node))
    part, alternatives = call.children[index].node, format_name_list(dict.fromkeys(expected[index]), "or")
    position = f"argument {index + 1}" if len(call.children) > 1 else "the argument"
    reason = f"`{print_expression(part)}` cannot be {position} of `{name}`"
    return DerivationFailure(part, f"{reason}, where the grammar has {alternatives}")
