"""Finds the rules, definitions, inputs and external code that the programs of a grammar can use."""

from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem, Production, Rule, Variable, find_matching_inputs
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.types import Type


def find_reachable_rules(successors: Mapping[str, list[str]], start: str) -> set[str]:
    """Return `start` and every rule that is reachable from it in the graph `successors`."""
    reached, pending = {start}, [start]
    while pending:
        discovered = set(successors[pending.pop()]) - reached
        reached |= discovered
        pending += discovered
    return reached


def find_single_line_rules(problem: Problem) -> set[ast.Expression]:
    """Return references to the rules whose text is known to have no line break."""
    return select_single_line_rules(
        {
            rule.name: [expand_lets(item.body, problem) for item in rule.productions if not item.is_derived]
            for rule in problem.rules
        }
    )


def select_single_line_rules(rules: Mapping[str, Iterable[ast.Expression]]) -> set[ast.Expression]:
    """Return references to those of `rules` whose expressions are known to have no line break."""
    users: dict[str, list[str]] = {name: [] for name in ("", *rules)}  # "" is a line break
    for user, bodies in rules.items():
        for node in [*ast.walk(body) for body in bodies]:
            match node:
                case ast.NonterminalRef(name):
                    users[name].append(user)
                case ast.Template(texts) if "\n" not in "".join(texts):
                    pass
                case ast.Template() | ast.Call() | ast.LetRef() | ast.Literal(str()):
                    users[""].append(user)
    return set(map(ast.NonterminalRef, users.keys() - find_reachable_rules(users, "")))


def walk_grammar(problem: Problem) -> Iterator[ast.Expression]:
    """Yield every node of the productions, and of the `let`s and functions that they use, transitively."""
    function_bodies = {name: function.body for name, function in get_functions(problem).items()}
    let_bodies = {let.name: let.body for let in problem.lets}
    pending = problem.production_bodies
    while pending:
        for node in ast.walk(pending.pop()):
            if type(node) is ast.Call and (body := function_bodies.pop(node.function, None)):
                pending.append(body)
            if type(node) is ast.LetRef and (body := let_bodies.pop(node.name, None)):
                pending.append(body)
            yield node


def restrict_to_expressions(problem: Problem, programs: Iterable[ast.Expression]) -> Problem:
    """Return `problem` with one rule whose productions are `programs`, and only the definitions they use."""
    rule = Rule("", Type.UNKNOWN, tuple(map(Production, programs)))
    nodes = list(walk_grammar(problem := evolve(problem, rules=(rule,), starts=(), objectives=())))
    function_names = {node.function for node in nodes if isinstance(node, ast.Call)}
    let_names = {node.name for node in nodes if isinstance(node, ast.LetRef)}
    functions = tuple(function for function in problem.functions if function.name in function_names)
    lets = tuple(let for let in problem.lets if let.name in let_names)
    return evolve(problem, functions=functions, lets=lets)


def collect_leaves(problem: Problem) -> set[ast.Expression]:
    """Return the distinct leaf nodes of the productions and of the definitions that they use."""
    return {node for node in walk_grammar(problem) if not isinstance(node, ast.CompoundExpression)}


def find_used_inputs(problem: Problem) -> list[str]:
    """Return the names of the inputs that a program can read, in declaration order."""
    return [variable.name for variable in _find_used_variables(problem)]


def get_input_name(node: ast.Expression) -> str | None:
    """Return the input that `node` itself reads, which for a `param` is its `per` column, or None."""
    match node:
        case ast.Input(name) | ast.Param(group=name) | ast.ParamValue(ast.Param(group=name)):
            return name
    return None


def _find_used_variables(problem: Problem) -> list[Variable]:
    leaves = collect_leaves(problem)
    names = set(map(get_input_name, leaves))
    for leaf in leaves:
        if isinstance(leaf, ast.AnyColumn):
            names.update(variable.name for variable in find_matching_inputs(leaf, problem))
    return [variable for variable in problem.inputs if variable.name in names or ast.Split() in leaves]


def get_python_references(problem: Problem) -> list[str]:
    """Return the distinct `module.name` references in `problem`, whether or not a program can use them."""
    bodies = [function.body for function in problem.functions] + [let.body for let in problem.lets]
    references = [body.reference for body in bodies if isinstance(body, ast.PythonRef)]
    return list(dict.fromkeys(references + _get_objective_references(problem, "python")))


def get_code_references(problem: Problem) -> list[str]:
    """Return the Python references and the shell commands in `problem`."""
    return get_python_references(problem) + _get_objective_references(problem, "command")


def _get_objective_references(problem: Problem, kind: str) -> list[str]:
    return [item.reference for item in problem.objectives if item.kind == kind and item.reference]


def is_native(problem: Problem) -> bool:
    """Return whether programs use only native types and no Python, so that compiled code can evaluate them.

    The objectives are not considered.
    """
    types = [rule.type for rule in problem.rules] + [item.type for item in _find_used_variables(problem)]
    if not all(type_.is_native or type_ is Type.UNKNOWN for type_ in types):
        return False
    return {ast.PythonRef, ast.Template}.isdisjoint(map(type, walk_grammar(problem)))


def has_templates(problem: Problem) -> bool:
    """Return whether a production, or a definition that one uses, builds text."""
    return any(isinstance(node, ast.Template) for node in walk_grammar(problem))


def has_only_boolean_values(problem: Problem) -> bool:
    """Return whether the target, the used inputs and all constants of the grammar have the type `bool`."""
    if problem.target is None or problem.target.type is not Type.BOOL:
        return False
    return all(variable.type is Type.BOOL for variable in _find_used_variables(problem)) and not any(
        isinstance(leaf, ast.Const | ast.Integer)
        or (isinstance(leaf, ast.Literal) and not isinstance(leaf.value, bool))
        for leaf in collect_leaves(problem)
    )


def is_template_only(problem: Problem) -> bool:
    """Return whether programs are text that needs no evaluation: nested templates with constant leaves.

    They may call functions that take only text.
    """
    evaluated, nodes = ast.OperatorCall | ast.PythonRef | ast.Split | ast.Label, walk_grammar(problem)
    if not problem.is_text or any(isinstance(node, evaluated) for node in nodes):
        return False
    for function in restrict_to_expressions(problem, problem.production_bodies).functions:
        if {function.return_type, *(parameter.type for parameter in function.parameters)} != {Type.TEXT}:
            return False
    return all(variable.type is not Type.TEXT for variable in _find_used_variables(problem))
