"""Exports a model as a Graphviz graph: an expression tree for a formula, and a decision tree for rules."""

from collections.abc import Sequence
from itertools import batched

from gramgp.dsl.analysis.reachability import restrict_to_expressions
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, format_label
from gramgp.dsl.ast.problem import Function
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_function
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_inputs
from gramgp.exports.expression_emitter import ExpressionEmitter
from gramgp.exports.label_mapping import build_probability_trees, get_class_values
from gramgp.exports.operator_syntax import Fragment, Syntax
from gramgp.exports.options import DEFAULT_OPTIONS, ExportOptions
from gramgp.exports.param_tables import tabulate_params
from gramgp.exports.score_summary import summarize_scores
from gramgp.exports.unit_comments import describe_column_units
from gramgp.runtime.boosting.additive_model import AdditiveModel, Link
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.ensemble.voting import MAJORITY

MAX_NOTE_ROWS = 100  # Graphviz limits the length of a string
# Graphviz interprets backslash escapes and HTML entities in a label.
_ESCAPES = dict.fromkeys(map(chr, range(32)), " ") | {"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"}


class DotEmitter(ExpressionEmitter):
    """Emits a digraph. The text of a leaf fragment is its label; that of any other is the ID of its node."""

    TARGET, IS_EXECUTABLE = "dot", False

    def __init__(self, ensemble: Predictor, options: ExportOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(ensemble, options)
        self._nodes: list[str] = []
        self._edges: list[str] = []

    def format_literal(self, value: bool | float | str) -> str:
        return print_expression(Literal(value))

    def format_probabilities(self, probabilities: Sequence[float]) -> str:
        """Return one line for each class, with its label and its probability."""
        pairs = zip(self.ensemble.labels, probabilities, strict=True)
        return "\n".join(f"{format_label(label)}: {probability:.4g}" for label, probability in pairs)

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        return Syntax(OPERATORS[operator].spelling)

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Add a node that is labelled `syntax.template` and has an edge to each of `operands`."""
        children = [("", self._get_node_id(operand)) for operand in operands]
        return Fragment(self._add_node(syntax.template, "ellipse", children), result_type)

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        return self.apply_syntax(Syntax(function.name), arguments, function.return_type)

    def emit_sum(self, terms: Sequence[Fragment]) -> Fragment:
        """Return one node with an edge to each of `terms`, or the only term."""
        return self.apply_syntax(Syntax("+"), terms, Type.REAL) if len(terms) > 1 else terms[0]

    def emit_model(self) -> str:
        """Return a Graphviz digraph of the experts' trees, any vote, their `fn`s and their units."""
        if isinstance(self.ensemble, AdditiveModel):
            scores = summarize_scores(self.ensemble)
            self._add_link(self.ensemble, list(self.emit_score_sums(scores)))
            displayed = [*score.terms for score in scores]
        else:
            self._add_vote()
            displayed = self.experts
        for function in restrict_to_expressions(self.ensemble.problem, displayed).functions:
            self._add_node(print_function(function), "note")
        if units := describe_column_units(self.ensemble, str):
            self._add_node("\n".join(units), "note")
        statements = ["ordering=out", *self._nodes, *self._edges]
        return "digraph model {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"

    def _add_link(self, model: AdditiveModel, scores: Sequence[Fragment]) -> None:
        """Add the nodes that compute the prediction of `model` from its `scores`."""
        if model.link is not Link.SOFTMAX:
            self._get_node_id(self.emit_single_score_prediction(model, scores[0]))
            return
        node_ids = map(self._get_node_id, self.add_decision_offsets(model, scores))
        self._add_node(
            "highest score", "diamond", [*zip(map(format_label, model.labels), node_ids, strict=True)]
        )

    def _add_vote(self) -> None:
        """Add the tree of each expert with its `param`s, and any node that combines the experts."""
        roots = list(map(self._add_tree, build_probability_trees(self.vote) or self.experts))
        for root, expert in zip(roots, self.vote.experts, strict=True):
            for table in tabulate_params(expert):
                for rows in batched(table[1:], MAX_NOTE_ROWS, strict=False):
                    note = self._add_node("\n".join(map("  ".join, [table[0], *rows])), "note")
                    self._edges.append(f"{root} -> {note} [style=dotted]")
        if len(roots) > 1:
            percentages = (f"{fraction:.1%}" for fraction in self.weight_fractions)
            self._add_node(self._describe_vote(), "diamond", [*zip(percentages, roots, strict=True)])

    def _describe_vote(self) -> str:
        """Return the label of the node that combines the experts."""
        if self.vote.combiner == MAJORITY:
            return "vote" if self.ensemble.labels else "mean of finite values"
        scales = self.vote.leaf_table.class_scales
        divisors = f" over\n{self.format_probabilities(scales / scales.sum())}" if (scales != 1).any() else ""
        return f"highest mean probability{divisors}"

    def _add_tree(self, expression: Expression) -> str:
        """Add the nodes of an expert and return the root's ID. A classifier's `if` is one decision node."""
        labels, classes = self.ensemble.labels, get_class_values(self.vote)
        match expression:
            case OperatorCall("if", (condition, if_true, if_false)) if labels:
                branches = [("yes", self._add_tree(if_true)), ("no", self._add_tree(if_false))]
                converted = convert_inputs(condition, self.ensemble.problem)
                return self._add_node(print_expression(converted), "ellipse", branches)
            case Literal(bool() | str() as value) if value in classes:
                return self._add_node(format_label(labels[classes.index(value)]), "box")
        return self._get_node_id(self.emit(expression))

    def _get_node_id(self, fragment: Fragment) -> str:
        """Return the ID of the node for `fragment`. A leaf gets a new node at each use."""
        return self._add_node(fragment.text, "box") if fragment.leaf else fragment.text

    def _add_node(self, label: str, shape: str, children: Sequence[tuple[str, str]] = ()) -> str:
        """Add a node with an edge for each (edge label, child ID) in `children`, and return its ID."""
        node = f"n{len(self._nodes)}"
        self._nodes.append(f"{node} [label={_quote_label(label)}, shape={shape}]")
        self._edges += [
            f"{node} -> {child}" + f" [label={_quote_label(edge)}]" * bool(edge) for edge, child in children
        ]
        return node


def _quote_label(label: str) -> str:
    return f'"{label.translate(str.maketrans(_ESCAPES))}"'
