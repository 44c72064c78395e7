"""Lowers an expression to steps: instruction templates, which the assembler instantiates for each tree.

Steps operate on a stack of locations, which initially holds the values of the expression's slots, with the
first slot on top. A step reads up to three operands, pops `pop_count` entries and pushes its result.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.semantic.type_inference import TypeEnvironment, get_literal_type
from gramgp.dsl.types import Type

# Pseudo-opcodes, which emit no instruction: they push the operand, the step's literal or the node's value.
FORWARD_STEP, LITERAL_STEP, NODE_VALUE_STEP = -1, -2, -3
# The columns that precede the inputs. In bit-parallel mode the last two hold all ones and all zeros.
TARGET_COLUMN, WEIGHT_COLUMN, SQRT_WEIGHT_COLUMN = range(3)
TRUE_COLUMN, FALSE_COLUMN = WEIGHT_COLUMN, SQRT_WEIGHT_COLUMN


@frozen
class CategoryTerminal(ast.RandomTerminal):
    """The sampled category with which a production of `split()` compares its input."""


class InstructionTemplate(NamedTuple):
    """One step. A non-negative operand is a column, and a negative one is relative to the top of the stack.

    Unused operands repeat `a`. Only an expression's last step pops, and it leaves just the result.
    """

    opcode: int
    a: int
    b: int
    c: int
    pop_count: int
    literal: float
    unit: Unit | None = None  # of the literal


class TypedLocation(NamedTuple):
    """A value during lowering. `location` is a stack index, or the bitwise complement of a column index."""

    location: int
    type: Type


class Lowering:
    """Lowers the expressions of one problem, and records the columns, categories and operators that they use.

    If `bit_parallel`, all values are booleans that are packed one row to a bit.
    """

    def __init__(self, problem: Problem, categories: Sequence[str] = (), bit_parallel: bool = False) -> None:
        self.problem, self.bit_parallel = problem, bit_parallel
        self.functions, self.types = get_functions(problem), TypeEnvironment(problem)
        self.lets = {let.name: let for let in problem.lets}
        self.columns: dict[str, int] = {}
        self.categories = {category: code for code, category in enumerate(categories)}
        self.operators: set[str] = set()

    @property
    def column_count(self) -> int:
        return SQRT_WEIGHT_COLUMN + 1 + len(self.columns)

    def encode_category(self, category: str) -> int:
        """Return the integer code of `category`, assigning the next free code if it has none."""
        return self.categories.setdefault(category, len(self.categories))

    def get_slot_type(self, slot: ast.Slot) -> Type:
        return Type.CATEGORY if isinstance(slot, CategoryTerminal) else self.types.infer_type(slot)

    def lower_production(self, body: ast.Expression, is_terminal: bool) -> list[InstructionTemplate]:
        """Return the steps of a production's `body`, or none if it is a unit production.

        If `is_terminal`, the production belongs to a random terminal, and its slot reads the node's value.
        """
        if isinstance(body, ast.Slot) and not is_terminal:
            return []
        slot_types = [self.get_slot_type(slot) for slot in ast.get_slots(body)]
        builder = StepBuilder(self, [] if is_terminal else slot_types)
        if is_terminal and slot_types:
            builder.slots = [TypedLocation(builder.push_step(NODE_VALUE_STEP), *slot_types)]
        return builder.finish_steps(builder.lower_expression(body, {}), reuses_slots=True)

    def lower_adjoint(self, body: ast.Expression, names: Sequence[str]) -> list[InstructionTemplate]:
        """Return the steps of `body`, whose real parameters `names` are on the stack, the first on top."""
        builder = StepBuilder(self, [Type.REAL] * len(names))
        parameters = dict(zip(names, reversed(builder.slots), strict=True))
        return builder.finish_steps(builder.lower_expression(body, parameters), reuses_slots=False)


class StepBuilder:
    """Builds the steps of one expression, inlining calls and eliminating common subexpressions."""

    def __init__(self, lowering: Lowering, slot_types: Sequence[Type]) -> None:
        self.lowering, self.stack_size = lowering, len(slot_types)
        self.slots = [TypedLocation(*slot) for slot in enumerate(reversed(slot_types))]  # not yet consumed
        self.steps: list[InstructionTemplate] = []
        self.value_numbers: dict[object, int] = {}

    def push_step(
        self,
        opcode: int,
        *locations: int,
        literal: float = 0.0,
        unit: Unit | None = None,
        is_shared: bool = True,
    ) -> int:
        """Append a step and return its result's location. If `is_shared`, reuse an identical earlier step."""
        if (
            key := (opcode, locations, literal.hex(), unit) if is_shared else object()
        ) not in self.value_numbers:
            operands = [~index if index < 0 else index - self.stack_size for index in locations] or [0]
            a, b, c = (*operands, operands[0], operands[0])[:3]
            self.steps.append(InstructionTemplate(opcode, a, b, c, 0, literal, unit))
            self.value_numbers[key] = self.stack_size
            self.stack_size += 1
        return self.value_numbers[key]

    def push_operator(self, name: str, *locations: int, is_shared: bool = True) -> int:
        self.lowering.operators.add(name)
        return self.push_step(SEMANTICS[name].opcode, *locations, is_shared=is_shared)

    def finish_steps(self, result: TypedLocation, reuses_slots: bool) -> list[InstructionTemplate]:
        """Return the steps, with a last step that leaves only `result` on the stack.

        If the assembler `reuses_slots`, a result above the bottom of the stack is copied, because the next
        instruction may overwrite its register.
        """
        if not self.steps or result.location != self.stack_size - 1:
            if result.location > 0 and reuses_slots:
                self.push_operator("copy", result.location)
            else:
                self.push_step(FORWARD_STEP, result.location)
        self.steps[-1] = self.steps[-1]._replace(pop_count=self.stack_size - 1)
        return self.steps

    def lower_expression(self, node: ast.Expression, scope: Mapping[str, TypedLocation]) -> TypedLocation:
        """Append the steps of `node` and return its value. `scope` has the values of the parameters."""
        lowering = self.lowering
        match node:
            case ast.NonterminalRef() | ast.RandomTerminal():
                return self.slots.pop()
            case ast.Parameter(name):
                return scope[name]
            case ast.Input(name):
                column = lowering.columns.setdefault(name, lowering.column_count)
                return TypedLocation(~column, lowering.types.name_types[name])
            case ast.LetRef(name):
                return self.lower_expression(lowering.lets[name].body, {})
            case ast.Literal(value) if lowering.bit_parallel:
                return TypedLocation(~(TRUE_COLUMN if value else FALSE_COLUMN), Type.BOOL)
            case ast.Literal(value):
                number = float(lowering.encode_category(value) if isinstance(value, str) else value)
                unit = node.unit if isinstance(node, ast.Quantity) else None
                location = self.push_step(LITERAL_STEP, literal=number, unit=unit)
                return TypedLocation(location, get_literal_type(node))
            case ast.ParamValue(param, value, ()):  # `BatchEvaluator` makes an input of one that has levels
                return TypedLocation(self.push_step(LITERAL_STEP, literal=value, unit=param.unit), Type.REAL)
            case ast.OperatorCall("power", (base, ast.Literal(2 | 3 | 4 as exponent))):
                location = self.lower_expression(base, scope).location
                power = self.push_operator("multiply", location, location)
                if exponent > 2:
                    power = self.push_operator("multiply", power, power if exponent == 4 else location)
                return TypedLocation(power, Type.REAL)
            case ast.OperatorCall(name, arguments):
                return self.lower_operator(name, [self.lower_expression(child, scope) for child in arguments])
        assert isinstance(node, ast.Call)
        function = lowering.functions[node.function]
        function_scope = {
            parameter.name: TypedLocation(self.lower_expression(argument, scope).location, parameter.type)
            for parameter, argument in zip(function.parameters, node.arguments, strict=True)
        }
        location = self.lower_expression(function.body, function_scope).location
        ends_in_operator = isinstance(function.body, ast.OperatorCall) and function.body.operator != "if"
        if self.is_class_type(function.return_type) and not ends_in_operator:
            location = self.push_operator("copy", location)  # hides the function's `if`s: a call is one leaf
        return TypedLocation(location, function.return_type)

    def lower_operator(self, name: str, operands: list[TypedLocation]) -> TypedLocation:
        """Emit the steps of the operator `name` on `operands`, and return the result's location and type."""
        if self.lowering.bit_parallel and (expansion := SEMANTICS[name].bits):
            return self.lower_expression(expansion, dict(zip("abc", operands, strict=False)))
        signature = OPERATORS[name].resolve_overload(tuple(operand.type for operand in operands))
        assert signature is not None
        is_shared = not (name == "if" and self.is_class_type(signature.return_type))
        location = self.push_operator(name, *(operand.location for operand in operands), is_shared=is_shared)
        if signature.return_type is Type.INT and SEMANTICS[name].checks_int:
            location = self.push_operator("check_int", location)
        return TypedLocation(location, signature.return_type)

    def is_class_type(self, value_type: Type) -> bool:
        """Return whether classification may read a decision tree from the `if`s of type `value_type`.

        Each such `if` needs an instruction of its own.
        """
        return value_type in (Type.BOOL, Type.CATEGORY) and not self.lowering.bit_parallel
