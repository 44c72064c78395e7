"""Infers the types of expressions, `let`s and rules, and reports ill-typed calls."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from attrs import evolve

from gramgp.dsl.analysis.let_expansion import sort_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Let, Problem, Rule, Variable
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.types import Signature, Type
from gramgp.support.messages import format_count, format_name_list

_LITERAL_TYPES = {bool: Type.BOOL, int: Type.INT, float: Type.REAL, str: Type.CATEGORY}
_RANDOM_TERMINAL_TYPES = {ast.Integer: Type.INT, ast.Split: Type.BOOL}


class TypeEnvironment:
    """The types of the names and functions of one problem. Type errors go to `collector`, if there is one."""

    def __init__(self, problem: Problem, collector: DiagnosticCollector | None = None) -> None:
        symbols: list[Variable | Let | Rule] = [*problem.inputs, *problem.lets, *problem.rules]
        self.name_types = {symbol.name: symbol.type for symbol in symbols}
        self._collector, self._is_unbound = collector, problem.is_unbound
        self._target_type = problem.target.type if problem.target else Type.UNKNOWN
        self._signatures = {
            name: Signature(tuple(parameter.type for parameter in function.parameters), function.return_type)
            for name, function in get_functions(problem).items()
        }

    def infer_type(self, expression: ast.Expression, parameters: Iterable[Variable] = ()) -> Type:
        """Return the type of `expression`, with `parameters` in scope. An ill-typed operator is `UNKNOWN`."""
        if isinstance(expression, ast.RandomTerminal):  # decoding a tree asks for many of these
            return self._get_leaf_type(expression)
        local_types = {parameter.name: parameter.type for parameter in parameters}

        def infer_node_type(node: ast.Expression, arguments: tuple[Type, ...]) -> Type:
            """Return the type of `node`, given the types of its `arguments`, and report any mismatch."""
            if isinstance(node, (ast.NonterminalRef, ast.Input, ast.LetRef)):
                return self.name_types[node.name]
            if isinstance(node, ast.OperatorCall):
                if (return_type := _infer_return_type(node.operator, arguments)) is None:
                    operator = OPERATORS[node.operator]
                    overloads = operator.get_overloads(arguments)
                    self._report_mismatch(node, operator.spelling, overloads, arguments)
                return return_type or Type.UNKNOWN
            if isinstance(node, ast.Call):
                if not (signature := self._signatures[node.function]).accepts(arguments):
                    self._report_mismatch(node, node.function, (signature,), arguments)
                return signature.return_type
            if isinstance(node, ast.Template):
                for argument, type_ in zip(node.arguments, arguments, strict=True):
                    if type_.is_opaque and self._collector:
                        message = f"a value of type `{type_}` cannot be converted to text"
                        self._collector.error(argument.span, message)
                return Type.TEXT
            return local_types[node.name] if isinstance(node, ast.Parameter) else self._get_leaf_type(node)

        return ast.fold(expression, infer_node_type)

    def _get_leaf_type(self, leaf: ast.Expression) -> Type:
        """Return the type of a literal or random terminal. A Python reference or an error is `UNKNOWN`."""
        if isinstance(leaf, ast.Pi) and self._is_unbound:  # the table may have a column of that name
            return Type.UNKNOWN
        if isinstance(leaf, ast.Literal):
            return get_literal_type(leaf)
        if isinstance(leaf, ast.Const | ast.ParamValue):
            return Type.REAL
        if isinstance(leaf, ast.AnyColumn):
            return leaf.type
        if isinstance(leaf, ast.Label):
            return self._target_type
        return _RANDOM_TERMINAL_TYPES.get(type(leaf), Type.UNKNOWN)

    def _report_mismatch(
        self, call: ast.Expression, name: str, signatures: tuple[Signature, ...], actual: tuple[Type, ...]
    ) -> None:
        """Report why none of the `signatures` of `name` accepts the argument types `actual` of `call`."""
        if self._collector is None:
            return
        span, fix = call.span, None
        if len(actual) != (arity := len(signatures[0].parameters)):
            message = f"`{name}` takes {format_count(arity, 'argument')} and got {len(actual)}"
        else:
            message = f"`{name}` needs two values of one type and got {format_name_list(actual[-2:])}"
            for index, argument in enumerate(ast.get_arguments(call)):
                expected = [signature.parameters[index] for signature in signatures]
                if not any(map(actual[index].is_assignable_to, expected)):
                    message = f"`{name}` needs `{expected[-1]}` and got `{actual[index]}`"
                    span, fix = argument.span, suggest_conversion(actual[index], expected[-1])
                    break
        self._collector.error(span, message, fix)


def get_literal_type(literal: ast.Literal) -> Type:
    return _LITERAL_TYPES[type(literal.value)]


def infer_expression_type(expression: ast.Expression, problem: Problem) -> Type:
    """Return the type of `expression` in the scope of `problem`."""
    return TypeEnvironment(problem).infer_type(expression)


def infer_types(problem: Problem) -> Problem:
    """Return `problem` with an inferred type for each `let` and rule that declares none."""
    environment = TypeEnvironment(problem)
    for let in sort_lets(problem):
        if let.type is Type.UNKNOWN:
            environment.name_types[let.name] = environment.infer_type(let.body)
    lets = tuple(evolve(let, type=environment.name_types[let.name]) for let in problem.lets)
    undeclared = {rule.name for rule in problem.rules if rule.type is Type.UNKNOWN}
    inferred = infer_rule_types(evolve(problem, lets=lets), undeclared)
    rules = tuple(evolve(rule, type=inferred.get(rule.name, rule.type)) for rule in problem.rules)
    return evolve(problem, lets=lets, rules=rules)


def infer_rule_types(problem: Problem, names: Collection[str]) -> Mapping[str, Type]:
    """Return, for each rule in `names`, the narrowest type to which all of its productions are assignable.

    A worklist types a production once all of its nonterminals have types, and again whenever one of those
    widens, which happens at most twice.
    """
    environment = TypeEnvironment(problem)
    rules = [rule for rule in problem.rules if rule.name in names]
    productions = [(rule.name, production.body) for rule in rules for production in rule.productions]
    untyped = [{name for name in ast.get_nonterminals(body) if name in names} for _, body in productions]
    dependents = defaultdict(list)
    for index, nonterminals in enumerate(untyped):
        for name in nonterminals:
            dependents[name].append(index)
    inferred: dict[str, Type] = {}
    queue = deque(index for index, nonterminals in enumerate(untyped) if not nonterminals)
    queued = set(queue)
    while queue:
        queued.remove(index := queue.popleft())
        name, body = productions[index]
        if (current := inferred.get(name)) not in (None, Type.INT, Type.UNKNOWN):
            continue
        if (widened := _widen_type(current, environment.infer_type(body))) is not current:
            inferred[name] = environment.name_types[name] = widened
            for dependent in dependents[name]:
                untyped[dependent].discard(name)
                if not untyped[dependent] and dependent not in queued:
                    queued.add(dependent)
                    queue.append(dependent)
    return {name: inferred.get(name, Type.UNKNOWN) for name in names}


def _widen_type(current: Type | None, new: Type) -> Type:
    """Return the join of a rule's `current` type and a production's `new` one, or `current` if they conflict.

    A column of unknown type may be `real`, so `UNKNOWN` is wider than `int`.
    """
    if current is Type.UNKNOWN:
        return current if new is Type.INT else new
    return new if current is None or current.is_assignable_to(new) else current


@cache
def _infer_return_type(operator: str, arguments: tuple[Type, ...]) -> Type | None:
    """Return the type of `operator` on `arguments`: None if ill-typed, `UNKNOWN` if that is undetermined."""
    overloads = OPERATORS[operator].get_overloads(arguments)
    return_types = [overload.return_type for overload in overloads if overload.accepts(arguments)]
    if Type.UNKNOWN in arguments and len(set(return_types)) > 1:
        return Type.UNKNOWN
    return return_types[0] if return_types else None


def suggest_conversion(actual: Type, expected: Type) -> str | None:
    """Return a hint for converting a value of type `actual` to `expected`, or None if there is no idiom."""
    if actual is Type.BOOL and expected.is_assignable_to(Type.REAL):
        return "`if(test, 1, 0)` converts a `bool` to a number"
    if expected is Type.TEXT and actual.is_native:
        return 'a placeholder converts a value to text: `"{...}"`'
    if expected is Type.BOOL and not actual.is_opaque:
        example = 'x == "yes"' if actual in (Type.CATEGORY, Type.TEXT) else "x > 0"
        return f"a comparison such as `{example}` gives a `bool`"
    return "`floor(x)` gives an `int`" if (actual, expected) == (Type.REAL, Type.INT) else None
