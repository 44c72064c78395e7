"""Infers whether each string without placeholders is text or a category.

Strings, rules and `let`s that must have the same type are unified into one class, which takes the type of any
member that has one. Otherwise a class whose values are compared is `category`, and any other is `text`.
"""

from collections.abc import Callable, Hashable, Iterable

from attrs import evolve

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Problem, Rule, Variable
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.types import Type

# The `id` of a string node, a reference to a rule or `let`, a type, or None for a value that is no string.
TypeTerm = Hashable
StringConverter = Callable[[ast.Literal], Expression]


class StringTypeUnifier:
    """A union-find structure over the type terms of a problem. A class with a type has that as its root.

    Strings are identified by `id`, so the expressions that were added must stay alive while this is in use.
    """

    def __init__(self, problem: Problem) -> None:
        self._functions = get_functions(problem)
        self._input_types = {variable.name: variable.type for variable in problem.inputs}
        self._target_type = problem.target.type if problem.target else None
        self._parents: dict[TypeTerm, TypeTerm] = {}
        self._compared: list[TypeTerm] = []
        for let in problem.lets:
            self._unify_terms(ast.LetRef(let.name), let.type)
        for rule in problem.rules:
            self._unify_terms(ast.NonterminalRef(rule.name), rule.type)
        start = ast.NonterminalRef(problem.rules[0].name) if problem.rules else None
        self._unify_terms(start, self._target_type)
        for function in problem.functions:
            self.add_expression(function.body, function.return_type, function.parameters)
        for let in problem.lets:
            self.add_expression(let.body, ast.LetRef(let.name))
        for rule in problem.rules:
            for production in rule.productions:
                self.add_expression(production.body, ast.NonterminalRef(rule.name))
        if problem.target and problem.target.formula:
            self.add_expression(problem.target.formula, self._target_type)
        for program in problem.starts:
            self.add_expression(program, start)

    def add_expression(
        self, root: Expression, expected: TypeTerm, parameters: Iterable[Variable] = ()
    ) -> None:
        """Add the constraints within the expression `root`, and unify its type with `expected`."""
        local_types = {parameter.name: parameter.type for parameter in parameters}

        def visit(node: Expression, arguments: tuple[TypeTerm, ...]) -> TypeTerm:
            if isinstance(node, ast.Parameter):
                return local_types[node.name]
            return self._add_node(node, arguments)

        self._unify_terms(expected, ast.fold(root, visit))

    def infer_type(self, term: TypeTerm) -> Type:
        """Return whether `term` is `Type.TEXT` or `Type.CATEGORY`. Call it after adding every expression."""
        while self._compared:
            self._unify_terms(self._compared.pop(), Type.CATEGORY)
        root = self._find_root(term)
        return root if isinstance(root, Type) else Type.TEXT

    def convert_text_strings(self, expression: Expression, convert: StringConverter) -> Expression:
        """Return an added `expression` with `convert(string)` for each string literal whose type is text."""

        def replace(leaf: Expression) -> Expression:
            if isinstance(leaf, ast.Literal) and isinstance(leaf.value, str):
                return convert(leaf) if self.infer_type(id(leaf)) is Type.TEXT else leaf
            return leaf

        return ast.map_leaves(expression, replace)

    def _add_node(self, node: Expression, arguments: tuple[TypeTerm, ...]) -> TypeTerm:
        """Add the constraints that `node` puts on the terms of its `arguments`, and return its term."""
        match node:
            case ast.NonterminalRef() | ast.LetRef():
                return node
            case ast.Template() if arguments:
                return Type.TEXT
            case ast.Template() | ast.Literal(str()):
                return id(node)
            case ast.Input(name):
                type_ = self._input_types.get(name, Type.UNKNOWN)
                return Type.CATEGORY if type_ is Type.UNKNOWN else type_  # a table's column is never text
            case ast.AnyColumn(type_):
                return type_
            case ast.Label():
                return self._target_type
            case ast.Call(name):
                for argument, parameter in zip(arguments, self._functions[name].parameters, strict=False):
                    self._unify_terms(argument, parameter.type)
                return self._functions[name].return_type
            case ast.OperatorCall("if" | "equal" | "unequal" | "missing" | "fill" as operator) if arguments:
                self._unify_terms(arguments[-2:][0], arguments[-1])
                if operator != "if":
                    self._compared.append(arguments[-1])
                if operator in ("if", "fill"):
                    return arguments[-1]
        return None

    def _find_root(self, term: TypeTerm) -> TypeTerm:
        """Return the representative of the class of `term`, with path halving."""
        while term in self._parents:
            parent = self._parents[term]
            self._parents[term] = term = self._parents.get(parent, parent)
        return term

    def _unify_terms(self, first: TypeTerm, second: TypeTerm) -> None:
        """Merge the classes of two terms, unless either is not a string.

        Classes with two different types stay separate, and the type checker reports the conflict.
        """
        first, second = self._find_root(first), self._find_root(second)
        if isinstance(first, Type):
            first, second = second, first
        is_string = second in (Type.TEXT, Type.CATEGORY) if isinstance(second, Type) else second is not None
        if is_string and first is not None and first != second and not isinstance(first, Type):
            self._parents[first] = second


def resolve_string_types(problem: Problem, make_template: StringConverter) -> Problem:
    """Return `problem` with `make_template(string)` for each string literal whose inferred type is text."""
    unifier = StringTypeUnifier(problem)

    def convert(body: Expression) -> Expression:
        return unifier.convert_text_strings(body, make_template)

    def convert_rule(rule: Rule) -> Rule:
        productions = (evolve(production, body=convert(production.body)) for production in rule.productions)
        return evolve(rule, productions=tuple(productions))

    def convert_start(program: Expression) -> Expression:
        """Convert a `start` program. If it is a single string, its braces are literal text."""
        if isinstance(program, ast.CompoundExpression):
            return convert(program)
        return unifier.convert_text_strings(
            program, lambda leaf: ast.Template((str(leaf.value),), span=leaf.span)
        )

    target = problem.target
    return evolve(
        problem,
        rules=tuple(map(convert_rule, problem.rules)),
        functions=tuple(evolve(function, body=convert(function.body)) for function in problem.functions),
        lets=tuple(evolve(let, body=convert(let.body)) for let in problem.lets),
        target=evolve(target, formula=convert(target.formula)) if target and target.formula else target,
        starts=tuple(map(convert_start, problem.starts)),
    )
