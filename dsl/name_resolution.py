"""Resolves the names and calls in parsed expressions to references, operators and random terminals."""

import math
from collections.abc import Collection, Mapping

from attrs import Factory, define, evolve, field

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Literal
from gramgp.dsl.ast.problem import Function, NamedConstant, Variable
from gramgp.dsl.ast.statements import ERROR_NODE, FunctionStatement, Name, UnitCall
from gramgp.dsl.diagnostics import DiagnosticCollector
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.syntax.ast_builder import BUILTIN_TYPES, ParseError, StringSpan
from gramgp.dsl.syntax.template_parser import find_placeholder_names, parse_template
from gramgp.support.messages import format_suggestion

BUILTIN_FUNCTIONS = {name for name in OPERATORS if OPERATORS[name].spelling == name} - {"and", "or", "not"}
RESERVED_FUNCTIONS = {name for name in BUILTIN_FUNCTIONS if OPERATORS[name].is_reserved}
RANDOM_TERMINAL_USAGE = {
    "const": "no arguments, or two numbers: `const(-1, 1)`",
    "integer": "two integers: `integer(0, 9)`",
    "column": 'a type and an optional pattern: `column(real)` or `column(real, "x*")`',
    "split": "no arguments",
    "label": "no arguments",
}
_BOOLEAN_TYPOS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

ReferenceClass = type[ast.NonterminalRef | ast.Input | ast.LetRef | ast.Param]


@define
class Scope:
    """The symbol table of a problem. What cannot be resolved is reported and becomes `ERROR_NODE`.

    A method's `context` is None in a production. Elsewhere, where rules and random terminals are errors, it
    names the enclosing construct for messages. `parameters` is None outside a function body.
    """

    collector: DiagnosticCollector
    functions: Collection[str]
    symbols: Mapping[str, ReferenceClass] = Factory(dict)
    constants: Mapping[str, NamedConstant] = field(factory=dict, kw_only=True)  # the symbols of class `Param`
    reserved_columns: Mapping[str, str] = Factory(dict)  # the role of each column that is not an input
    suppressed_names: set[str] = Factory(set)  # already reported, or possibly defined by an invalid statement
    is_unbound: bool = False  # if so, an unknown name is assumed to be a column
    has_table: bool = False
    assumed_columns: dict[str, None] = Factory(dict)  # an ordered set of those names
    has_untyped_strings: bool = False  # whether a string was seen that may be text or a category

    def resolve(
        self, node: Expression, context: str | None = None, parameters: Collection[str] | None = None
    ) -> Expression:
        """Return `node` with its names and calls resolved, and its strings with known placeholders parsed."""
        if node is ERROR_NODE:
            return node
        if isinstance(node, Name):
            if parameters is None:
                return self._resolve_name(node, context)
            return self._resolve_parameter(node, parameters)
        if isinstance(node, UnitCall):
            return self._attach_unit(self.resolve(node.call, context, parameters), node)
        if isinstance(node, ast.Call) and node.function in RANDOM_TERMINAL_USAGE:
            if context is None:
                return self._resolve_random_terminal(node)
            message = f"`{node.function}` is a random terminal, so it cannot appear in {context}"
            return self._report_error(node, message, "use it in an alternative of a rule")
        if isinstance(node, ast.OperatorCall | ast.Call):
            arguments = tuple([self.resolve(argument, context, parameters) for argument in node.arguments])
            if isinstance(node, ast.Call):
                return self._resolve_call(node, arguments)
            return ast.OperatorCall(node.operator, arguments, span=node.span)
        if isinstance(node, ast.PythonRef):
            return self._report_error(node, "`python` can only be the entire body of a `fn` or a `let`")
        if isinstance(node.span, StringSpan):
            variables = self.symbols if parameters is None else parameters
            tables = variables, RANDOM_TERMINAL_USAGE, self.functions
            if any(name in table for name in find_placeholder_names(node.span) for table in tables):
                return self._resolve_template(node.span, context, parameters)
            self.has_untyped_strings = True
        return node

    def resolve_let_body(self, body: Expression) -> Expression:
        return body if isinstance(body, ast.PythonRef) else self.resolve(body, "a `let`")

    def resolve_program(self, body: Expression) -> Expression:
        """Resolve a complete program. If it is a single string, its braces are not placeholders."""
        self.has_untyped_strings |= isinstance(body, Literal)
        return body if isinstance(body, Literal) else self.resolve(body, "a program")

    def resolve_text_string(self, node: Expression) -> Expression:
        """Return the template for a string literal whose type is text. Any other `node` is unchanged."""
        if not isinstance(node, Literal) or not isinstance(node.span, StringSpan):
            return node
        return ast.map_leaves(self._resolve_template(node.span, None, None), self.resolve_text_string)

    def resolve_function(self, statement: FunctionStatement) -> Function:
        """Return the function that `statement` defines, and report duplicate parameter names."""
        parameters: dict[str, Variable] = {}
        for parameter in statement.parameters:
            if (name := parameter.name.name) in parameters:
                self.collector.error(parameter.name.span, f"there are two parameters named `{name}`")
            parameters[name] = Variable(name, parameter.type)
        body = statement.body
        if not isinstance(body, ast.PythonRef):
            body = self.resolve(body, "a function", parameters)
        declared = tuple(parameters[parameter.name.name] for parameter in statement.parameters)
        return Function(statement.name.name, declared, statement.return_type, body)

    def _resolve_name(self, node: Name, context: str | None) -> Expression:
        """Return the reference to the rule, `let`, `param` or input that `node` names outside a function."""
        name, reference_class = node.name, self.symbols.get(node.name)
        if reference_class is ast.NonterminalRef and context:
            return self._report_error(node, f"`{name}` is a rule, so it cannot appear in {context}")
        if reference_class is ast.Param:
            return evolve(self.constants[name].build_terminal(), span=node.span)
        if reference_class:
            return reference_class(name=name, span=node.span)
        if role := self.reserved_columns.get(name):
            return self._report_error(node, f"`{name}` is {role}, so it is not an input")
        if name in self.suppressed_names:
            return ERROR_NODE
        if name == "pi":  # an unbound problem is resolved again with its columns, which may shadow it
            return ast.Pi(span=node.span)
        if self.is_unbound:
            self.assumed_columns[name] = None
            return ast.Input(name, span=node.span)
        if name in BUILTIN_FUNCTIONS or name in RANDOM_TERMINAL_USAGE or name in self.functions:
            fix: str | None = f"call the function: `{name}(...)`"
        else:
            suggestion = None if name in _BOOLEAN_TYPOS else format_suggestion(name, self.symbols)
            fix = suggestion or format_suggestion(_BOOLEAN_TYPOS.get(name, name), ["true", "false"])
        self.suppressed_names.add(name)
        noun = "column" if self.has_table else "input"
        return self._report_error(node, f"there is no rule, `let` or {noun} named `{name}`", fix)

    def _resolve_parameter(self, node: Name, parameters: Collection[str]) -> Expression:
        if node.name in parameters:
            return ast.Parameter(node.name, span=node.span)
        if node.name == "pi":
            return ast.Pi(span=node.span)
        suggestion = None if node.name in self.symbols else format_suggestion(node.name, parameters)
        fix = suggestion or "a function can use only its parameters, so pass this as one"
        return self._report_error(node, f"this function has no parameter `{node.name}`", fix)

    def _resolve_call(self, call: ast.Call, arguments: tuple[Expression, ...]) -> Expression:
        """Return the call of a built-in or a `fn` that `call` names, with the resolved `arguments`."""
        name = call.function
        if name in (RESERVED_FUNCTIONS if name in self.functions else BUILTIN_FUNCTIONS):
            return ast.OperatorCall(name, arguments, span=call.span)
        if name in self.functions:
            return ast.Call(name, arguments, span=call.span)
        if name in self.suppressed_names:
            return ERROR_NODE
        if name in self.symbols:
            fix = f"to multiply, write `{name} * (...)`"
            return self._report_error(call, f"`{name}` is not a function", fix)
        known = [*sorted(BUILTIN_FUNCTIONS), *RANDOM_TERMINAL_USAGE, *self.functions]
        fix = format_suggestion("log" if name == "ln" else name, known) or "define it with `fn`"
        return self._report_error(call, f"there is no function `{name}`", fix)

    def _resolve_random_terminal(self, call: ast.Call) -> Expression:
        """Return the random terminal that `call` denotes, and report invalid arguments or empty bounds."""
        name, span = call.function, call.span
        # The exact type excludes `bool`, which is a subclass of `int`.
        is_numeric = all(
            isinstance(arg, Literal) and type(arg.value) in (int, float) for arg in call.arguments
        )
        if name == "const" and any(isinstance(arg, ast.Quantity) for arg in call.arguments):
            return self._report_error(call, "a bound takes no unit", "write it like `const(0, 5) [mm]`")
        terminal: ast.Const | ast.Integer
        match name, call.arguments:
            case "split", ():
                return ast.Split(span=span)
            case "label", ():
                return ast.Label(span=span)
            case "column", (Name(type_name),) if type_name in BUILTIN_TYPES:
                return ast.AnyColumn(BUILTIN_TYPES[type_name], span=span)
            case "column", (Name(type_name), Literal(str(pattern))) if type_name in BUILTIN_TYPES:
                return ast.AnyColumn(BUILTIN_TYPES[type_name], pattern, span=span)
            case "const", ():
                return ast.Const(span=span)
            case "const", (Literal(low), Literal(high)) if is_numeric:
                terminal = ast.Const(float(low), float(high), span=span)
            case "integer", (Literal(int(low)), Literal(int(high))) if is_numeric:
                terminal = ast.Integer(low, high, span=span)
            case _:
                return self._report_error(call, f"`{name}` takes {RANDOM_TERMINAL_USAGE[name]}")
        if terminal.low > terminal.high:
            self.collector.error(span, "the lower bound is above the upper", f"write `{name}({high}, {low})`")
        elif terminal.low == math.inf or terminal.high == -math.inf:
            self.collector.error(span, "no finite number is within these bounds")
        return terminal

    def _attach_unit(self, resolved: Expression, source: UnitCall) -> Expression:
        """Return the `const` that `source` resolved to with its unit, and report a unit on any other call."""
        if resolved is ERROR_NODE:
            return resolved
        if not isinstance(resolved, ast.Const):
            return self._report_error(source, "only a number or `const()` takes a unit")
        unit, bounds = source.unit, (resolved.low, resolved.high)
        low, high = map(unit.convert_to_si, bounds)
        return evolve(resolved, low=low, high=high, unit=unit, declared_bounds=bounds, span=source.span)

    def _resolve_template(
        self, string: StringSpan, context: str | None, parameters: Collection[str] | None
    ) -> Expression:
        """Parse `string` as a template and resolve its placeholders. A malformed one becomes empty text."""
        try:
            template = parse_template(string)
        except ParseError as error:
            self.collector.error(error.span, error.message, error.fix)
            return ast.Template(("",), span=string)
        arguments = tuple([self.resolve(argument, context, parameters) for argument in template.arguments])
        return ast.Template(template.texts, arguments, span=string)

    def _report_error(self, node: Expression, message: str, fix: str | None = None) -> Expression:
        """Record an error at `node`, and return `ERROR_NODE` to replace it."""
        self.collector.error(node.span, message, fix)
        return ERROR_NODE
