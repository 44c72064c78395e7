"""Compiles a grammar to a Python module that generates and evaluates its programs without gramgp."""

import re
from collections.abc import Iterator, Sequence
from inspect import getsource
from itertools import batched
from textwrap import indent

import numpy as np
from attrs import evolve

from gramgp.compiler.ir import production_tables
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.dsl.analysis.let_expansion import sort_lets
from gramgp.dsl.analysis.minimum_costs import SizeCalculator
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Function, Rule, Variable
from gramgp.dsl.ast.unit import ConversionStep
from gramgp.dsl.config.problem_kind import resolve_size_limits
from gramgp.dsl.operators import OPERATORS, Operator
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.printing.expression_printer import print_expression, print_name, quote_if_unprintable
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import append_conversion, get_output_unit
from gramgp.exports import grammar_runtime
from gramgp.exports.assignment_emitter import MAX_WIDTH, select_definitions
from gramgp.exports.operator_syntax import get_syntax
from gramgp.exports.targets.python import PythonEmitter, read_definitions
from gramgp.exports.targets.python import format_constant as quote
from gramgp.support.errors import GramgpError

MAX_EXPRESSION_LENGTH = 2000  # characters; a longer one becomes a function, because Python limits nesting
_DOCSTRING = '''"""A grammar compiled by gramgp.

Each non-terminal has a generator, and `generate` is the start rule's. Its `seed` is an integer, a
`random.Random`, or a `Sampler` with other limits. A program prints as `.gpg` text, and is called with its
inputs, in order or by name, as scalars or arrays. The generators do not check dimensions or requirements.
"""'''


def emit_grammar_module(grammar: CompiledGrammar) -> str:
    """Return the source of a module with a generator for each non-terminal of `grammar`, and an evaluator.

    The user's text appears only in string literals and comments, and in identifiers if it is plain ASCII.
    """
    if grammar.params:
        raise GramgpError(
            f"a compiled module draws each constant independently, so it cannot hold the `param` "
            f"`{next(iter(grammar.params.values())).name}`; use `const()` instead"
        )
    return _ModuleEmitter(grammar).emit_module()


class _ModuleEmitter:
    """Translates each expression of a grammar to a Python expression that builds a `Program`."""

    def __init__(self, grammar: CompiledGrammar) -> None:
        self.grammar, self.problem, self.types = grammar, grammar.problem, TypeEnvironment(grammar.problem)
        self.definitions: dict[str, str] = {}  # source by name; only those that are used are emitted
        self.name_indices = {rule.name: index for index, rule in enumerate(self.problem.rules)}

    def emit_module(self) -> str:
        """Return the module's source: the problem's listing, the generators and their definitions."""
        generators = [self.emit_generator(rule) for rule in self.problem.rules]
        for function in get_functions(self.problem).values():
            self.define_function(function)
        for operator in OPERATORS.values():
            self.define_operator(operator)
        constants = "\n".join(self.emit_constants())
        self.definitions |= PythonEmitter.HELPERS | read_definitions(grammar_runtime)
        for name in (self.get_class(Type(name)) for name in self.problem.types):
            self.definitions[name] = (
                f'class {name}(Opaque):\n    """A program whose value has a declared `type`."""'
            )
        definitions = select_definitions(self.definitions, "\n".join([*generators, constants]))
        body = "\n\n\n".join([*generators, *definitions, constants])

        def is_used(line: str) -> bool:
            names = re.fullmatch(r"(?:from \S+ )?import .*?(\w+)", line)
            return not names or ("gramgp" not in line and bool(re.search(rf"\b{names[1]}\b", body)))

        preamble = getsource(grammar_runtime).split('"""')[2].split("\n\n\n")[0].strip()
        preamble = "\n".join(filter(is_used, preamble.split("\n"))).replace("\n\n\n", "\n\n")
        lines = print_problem(evolve(self.problem, data=None, module_directory=None)).rstrip().split("\n")
        listing = "\n".join(f"#: {quote_if_unprintable(line)}".rstrip() for line in lines)
        return f"{_DOCSTRING}\n\n{listing}\n\n{preamble}\n\n\n{body}\n"

    def get_identifier(self, prefix: str, name: str) -> str:
        """Return `prefix`, an underscore, and `name` if it is an ASCII identifier, or else a number."""
        index = self.name_indices.setdefault(name, len(self.name_indices))
        return f"{prefix}_{name if name.isascii() and name.isidentifier() else index}"

    def get_class(self, value_type: Type) -> str:
        """Return the name of the subclass of `Program` that represents `value_type`."""
        return self.get_identifier("Opaque", value_type) if value_type.is_opaque else value_type.title()

    def define(self, name: str, signature: str, value: str) -> None:
        """Add the function `name`, which returns the expression `value`, to `definitions`."""
        self.definitions[name] = f"def {name}{signature}:\n{indent(f'return {value}', '    ')}"

    def emit_generator(self, rule: Rule) -> str:
        """Return the generator function of `rule`, in which a production of weight 0 is only a comment."""
        lines = [f"{quote(rule.name)},"]
        for production in rule.productions:
            text = quote_if_unprintable(f"{print_name(rule.name)} -> {print_expression(production.body)}")
            lines.append(f"# {text}" if production.weight else f"# {text}  (weight 0)")
            if production.weight:
                lines.append(f"({quote(production.weight)}, lambda: {self.emit(production.body)}),")
        name, arguments = self.get_identifier("generate", rule.name), indent("\n".join(lines), "    ")
        choice = f"sampler.choose_production(\n{arguments}\n)"
        body = f"sampler = Sampler.from_seed(seed)\nreturn {choice}"
        if rule is self.problem.rules[0] and (steps := get_output_unit(self.problem).steps_from_si):
            body = f"sampler = Sampler.from_seed(seed)\nprogram = {choice}\n"
            body += f"return convert_output(program, {_format_conversion(steps)})"
        return f"def {name}(seed: Seed = None) -> {self.get_class(rule.type)}:\n{indent(body, '    ')}"

    def define_operator(self, operator: Operator) -> None:
        """Define the constructor of `operator`. A position with several types has the type variable `T`."""
        overloads = zip(*((*x.parameters, x.return_type) for x in operator.signatures), strict=True)
        *classes, result = ["T" if len(set(types)) > 1 else self.get_class(types[0]) for types in overloads]
        parameters = dict(zip("abc", classes, strict=False))
        generic = [name for name, class_name in parameters.items() if class_name == "T"]
        bound = "Real" if operator.signatures[-1].parameters[-1] is Type.REAL else "Program"
        annotations = ", ".join(f"{name}: {class_name}" for name, class_name in parameters.items())
        ufunc = f"lambda {', '.join(parameters)}: {get_syntax('python', operator.name).template}"
        kind = f"get_common_type({', '.join(generic)})" if result == "T" else result
        arguments = [kind, quote(operator.spelling), ufunc.replace("$", ""), *parameters]
        signature = f"[T: {bound}]" * bool(generic) + f"({annotations}) -> {result}"
        self.define(f"make_{operator.name}", signature, _format_call("build_operator", arguments))

    def define_function(self, function: Function) -> None:
        """Define the constructor of a call of `function`, whose body is an expression or Python."""
        parameters = {self.get_identifier("arg", x.name): x for x in function.parameters}
        result, name = self.get_class(function.return_type), quote(print_name(function.name))
        if isinstance(function.body, ast.PythonRef):
            arguments = ", ".join(f"({self.get_class(x.type)}, {key})" for key, x in parameters.items())
            callee, rest = "build_python", [quote(function.body.reference), f"[{arguments}]"]
        else:
            arguments = ", ".join(f"{quote(x.name)}: {key}" for key, x in parameters.items())
            callee, rest = "build_call", [self.emit(function.body, function.parameters), f"{{{arguments}}}"]
        annotations = ", ".join(f"{key}: {self.get_class(x.type)}" for key, x in parameters.items())
        value = _format_call(callee, [result, name, *rest])
        self.define(self.get_identifier("call", function.name), f"({annotations}) -> {result}", value)

    def emit_constants(self) -> Iterator[str]:
        """Yield the statements that define the inputs, `GRAMMAR`, the `let`s, `generate` and `GENERATORS`."""
        problem, (max_depth, max_size) = self.problem, self.grammar.limits
        inputs = [self.get_identifier("input", variable.name) for variable in problem.inputs]
        for name, variable in zip(inputs, problem.inputs, strict=True):
            kind, source = self.get_class(variable.type), quote(print_name(variable.name))
            yield f"{name}: {kind} = build_variable({kind}, {quote(variable.name)}, {source})"
        sizes, shapes = SizeCalculator(problem), []
        for rule in problem.rules:
            bodies = [production.body for production in rule.productions if production.weight]
            pairs = [f"({sizes.compute_size(x)}, {_format_list(ast.get_nonterminals(x))})" for x in bodies]
            shapes.append(f"{quote(rule.name)}: {_format_call('', pairs, '[]')}")
        # The depth of a first population, or more if some rule needs it.
        depth = min(resolve_size_limits(problem).initial_depths[1], max_depth)
        depth = max(depth, int(np.argmax(self.grammar.tables.min_sizes <= max_size, axis=1).max()) - 1)
        fields = [f"inputs={_format_call('', inputs, '[]')}", f"shapes={_format_call('', shapes, '{}')}"]
        fields += [f"max_depth={depth}", f"max_size={max_size}", f"is_text={problem.is_text}"]
        fields += [f"is_vectorized={self.grammar.is_native}"]
        fields += [f"module_directory={quote(str(problem.module_directory or ''))}"]
        if conversions := [
            f"{quote(variable.name)}: {_format_conversion(variable.unit.steps_to_si)}"
            for variable in problem.inputs
            if variable.unit and not variable.unit.is_si
        ]:
            fields += [f"to_si={_format_call('', conversions, '{}')}"]
        yield f"GRAMMAR = {_format_call('Grammar', fields)}"
        for let in sort_lets(problem):
            kind, name = self.get_class(let.type), quote(print_name(let.name))
            reference = let.body.reference if isinstance(let.body, ast.PythonRef) else None
            value = f"build_python({kind}, {name}, {quote(reference)})" if reference else self.emit(let.body)
            yield f"{self.get_identifier('let', let.name)}: {kind} = {value}"
        yield f"\ngenerate = {self.get_identifier('generate', problem.rules[0].name)}"
        entries = [f"{quote(x.name)}: {self.get_identifier('generate', x.name)}" for x in problem.rules]
        yield f"GENERATORS: dict[str, Callable[..., Program]] = {_format_call('', entries, '{}')}"

    def emit(self, expression: ast.Expression, parameters: Sequence[Variable] = (), drawn: str = "") -> str:
        """Return Python that builds `expression`. If given, `drawn` is the code for its one random value."""

        def infer_class(node: ast.Expression) -> str:
            return self.get_class(self.types.infer_type(node, parameters))

        def emit_node(node: ast.Expression, operands: tuple[str, ...]) -> str:
            match node:
                case ast.OperatorCall(name):
                    code = _format_call(f"make_{name}", operands)
                case ast.Call(name):
                    code = _format_call(self.get_identifier("call", name), operands)
                case ast.Template(texts):
                    first, *rest = (quote(text)[1:-1].replace("{", "{{").replace("}", "}}") for text in texts)
                    holes = (f"{{{operand}}}{text}" for operand, text in zip(operands, rest, strict=True))
                    code = f'build_text(t"{first}{"".join(holes)}")'
                case ast.NonterminalRef(name):
                    return f"{self.get_identifier('generate', name)}(sampler)"
                case ast.Input(name) | ast.LetRef(name):
                    return self.get_identifier("input" if isinstance(node, ast.Input) else "let", name)
                case ast.Parameter(name):
                    return f"build_variable({infer_class(node)}, {quote(name)})"
                case ast.Pi():
                    return "build_pi()"
                case ast.Quantity(si_value):
                    return f"build_quantity({quote(si_value)}, {quote(print_expression(node))})"
                case ast.Literal(value):
                    return f"build_constant({infer_class(node)}, {quote(value)})"
                case _:
                    return drawn or self.emit_random_terminal(node)
            if len(code) <= MAX_EXPRESSION_LENGTH:
                return code
            name, sampler = f"make_{len(self.definitions)}", "sampler" * bool(ast.get_slots(node))
            self.define(name, f"({sampler and 'sampler: Sampler'}) -> {infer_class(node)}", code)
            return f"{name}({sampler})"

        return ast.fold(expression, emit_node)

    def emit_random_terminal(self, terminal: ast.Expression) -> str:
        """Return Python that draws `terminal`, through a function if it chooses among several productions."""
        grammar, symbol = self.grammar, self.grammar.symbols[terminal]
        name = f"draw_{print_expression(terminal).partition('(')[0]}_{symbol}"
        if name not in self.definitions:
            indices = np.flatnonzero(grammar.productions["symbol"] == symbol).tolist()
            choices = [self.emit(grammar.bodies[i], drawn=self.emit_random_value(i)) for i in indices]
            if len(choices) == 1:
                return choices[0]
            builders = [f"lambda: {choice}" for choice in choices]
            signature = f"(sampler: Sampler) -> {self.get_class(self.types.infer_type(terminal))}"
            self.define(name, signature, _format_call("sampler.choose_uniformly", builders))
        return f"{name}(sampler)"

    def emit_random_value(self, index: int) -> str:
        """Return Python that draws the constant in a random terminal's production `index`, if any."""
        grammar, production = self.grammar, self.grammar.productions[index]
        if not (slots := ast.get_slots(grammar.bodies[index])):
            return ""
        low, high, slot = float(production["low"]), float(production["high"]), slots[0]
        assert isinstance(slot, ast.RandomTerminal)
        if production["value"] == production_tables.REAL_VALUE:
            value = f"sampler.draw_real({quote(low)}, {quote(high)})"
        elif production["value"] == production_tables.INTEGER_VALUE:
            value = f"sampler.random.randint({int(low)}, {int(high)})"
        else:
            is_listed = production["value"] == production_tables.LISTED_VALUE
            codes = grammar.tables.choices[int(low) : int(high)] if is_listed else np.arange(low, high + 1)
            values = [grammar.decode_literal(slot, code).value for code in codes]
            value = f"sampler.random.choice({_format_list(values)})"
        return _format_call("build_constant", [self.get_class(grammar.lowering.get_slot_type(slot)), value])


def _format_conversion(steps: Sequence[ConversionStep]) -> str:
    """Return a lambda that applies `steps`. Their operators have the same syntax in `.gpg` and in Python."""
    return f"lambda value: {print_expression(append_conversion(ast.Parameter('value'), steps))}"


def _format_call(callee: str, arguments: Sequence[str], brackets: str = "()") -> str:
    """Return a call or a display, split over as few lines as keep it within `MAX_WIDTH`."""
    text = ", ".join(arguments)
    if len(callee + text) > MAX_WIDTH or "\n" in text:
        lines = text if len(text) <= MAX_WIDTH and "\n" not in text else ",\n".join(arguments) + ","
        text = f"\n{indent(lines, '    ')}\n"
    return callee + brackets[0] + text + brackets[1]


def _format_list(values: Sequence[bool | float | str]) -> str:
    """Return a list display of the constants `values`, with at most eight on a line."""
    return _format_call("", [", ".join(map(quote, x)) for x in batched(values, 8, strict=False)], "[]")
