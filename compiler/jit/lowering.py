"""Emits the LLVM IR of a typed function.

Numba's lowering copies every value through the stack, to count references. Kernels never allocate, and the
size of the IR sets the time of every later stage, so this subclass emits the commonest statements itself.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite.ir import Function, IRBuilder, Value
from numba import types
from numba.core import analysis, callconv, ir
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.np import arrayobj

from gramgp.compiler.jit.calling_convention import (
    get_address,
    get_array_field,
    get_field,
    is_aggregate,
    load_immutable,
)
from gramgp.compiler.jit.type_inference import TypedFunction, typing_context

# Emits a call of a helper function, given the builder, the helper's Numba type, the signature and arguments.
type CallEmitter = Callable[[IRBuilder, Any, Any, list[Value]], Value]

_get_operator_type = cache(typing_context.resolve_value_type)


@cache
def get_target_context() -> Any:
    """Return Numba's context for code without reference counts, in which a division by zero is NumPy's."""
    context = cpu_target.target_context
    context.refresh()
    return context.subtarget(
        error_model=callconv.create_error_model("numpy", context),
        get_abi_sizeof=cache(context.get_abi_sizeof),  # each call would wait for the back end's lock on LLVM
    )


class FunctionLowering(Lower):  # type: ignore[misc]
    """Emits the body of `function`. The IR is in SSA form, so each variable is one LLVM value."""

    def __init__(self, function: Function, typed: TypedFunction, emit_call: CallEmitter) -> None:
        self.context, self.function, self.func_ir = get_target_context(), function, typed.function_ir
        self.fndesc = SimpleNamespace(typemap=typed.variable_types, calltypes=typed.call_signatures)
        self.builder, self._emit_call = IRBuilder(function.append_basic_block()), emit_call
        self._blocks = {label: function.append_basic_block() for label in sorted(self.func_ir.blocks)}
        self._values: dict[str, Value] = {}
        self._phi_addresses: dict[str, Value] = {}  # each predecessor stores its input there

    def lower(self) -> None:
        blocks, builder, phi_inputs = self.func_ir.blocks, self.builder, defaultdict(list)
        for statement in (x for block in blocks.values() for x in block.find_insts(ir.Assign)):
            name, phi = statement.target.name, statement.value
            if isinstance(phi, ir.Expr) and phi.op == "phi":
                self._phi_addresses[name] = builder.alloca(self.context.get_value_type(self.typeof(name)))
                for label, variable in zip(phi.incoming_blocks, phi.incoming_values, strict=True):
                    if variable is not ir.UNDEFINED:
                        phi_inputs[label].append((name, variable))
        builder.branch(self._blocks[min(blocks)])
        for label in analysis.compute_cfg_from_blocks(blocks).topo_order():
            builder.position_at_end(self._blocks[label])
            for statement in blocks[label].body:
                for name, variable in phi_inputs[label] if statement.is_terminator else ():
                    builder.store(self._cast_var(variable, self.typeof(name)), self._phi_addresses[name])
                self.lower_inst(statement)

    def lower_inst(self, statement: Any) -> None:
        builder, self.loc = self.builder, statement.loc
        match statement:
            case ir.Assign(target=ir.Var(name=name)):
                value = self.lower_assign(self.typeof(name), statement)
                if isinstance(self.typeof(name), types.BaseNamedTuple) and not hasattr(value, "address"):
                    value = load_immutable(builder, get_address(builder, value))  # one copy for all calls
                self._values[name] = value
            case ir.Return():
                builder.store(self.loadvar(statement.value.name), self.function.args[0])
                builder.ret(callconv.RETCODE_OK)
            case ir.Branch():
                condition = self._cast_var(statement.cond, types.boolean)
                builder.cbranch(condition, self._blocks[statement.truebr], self._blocks[statement.falsebr])
            case ir.Jump():
                builder.branch(self._blocks[statement.target])
            case ir.SetItem():
                self._emit_item_store(statement.target, statement.index, statement.value)
            case ir.StaticSetItem():
                self._emit_item_store(statement.target, statement.index_var, statement.value)
            case ir.SetAttr():
                signature = self.fndesc.calltypes[statement]
                operands = map(
                    self._cast_var, (statement.target, statement.value), signature.args, strict=True
                )
                self.context.get_setattr(statement.attr, signature)(builder, tuple(operands))
            case _:
                raise NotImplementedError(f"a kernel cannot contain `{statement}`, at {statement.loc}")

    def loadvar(self, name: str) -> Value:
        return self._values[name]

    def lower_assign(self, result_type: Any, statement: Any) -> Value:
        if statement.target.name in self._phi_addresses:
            return self.builder.load(self._phi_addresses[statement.target.name])
        if not isinstance(argument := statement.value, ir.Arg):
            return super().lower_assign(result_type, statement)
        value, argument_type = self.function.args[2 + argument.index], self.typeof(f"arg.{argument.name}")
        if is_aggregate(self.context.get_value_type(argument_type)):
            value = load_immutable(self.builder, value)
        return self.context.cast(self.builder, value, argument_type, result_type)

    def lower_expr(self, result_type: Any, expression: Any) -> Value:
        owner = expression.value if expression.op in ("getattr", "static_getitem") else None
        match expression.op, owner and self.typeof(owner.name):
            case "getattr", types.BaseNamedTuple(fields=fields):
                return self._emit_field(result_type, owner, fields.index(expression.attr))
            case "getattr", types.Array() if expression.attr == "shape":
                return self._emit_array_field(owner, "shape")
            case "static_getitem", types.BaseTuple(count=count) if isinstance(expression.index, int):
                return self._emit_field(result_type, owner, expression.index % count)
            case "static_getitem", types.Array() | types.CPointer():
                return self.lower_getitem(result_type, expression, owner, expression.index_var, None)
        return super().lower_expr(result_type, expression)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Value:
        if function is operator.pow:  # Numba expands a constant exponent into multiplications
            return super().lower_binop(result_type, expression, function)
        return self._emit_operator(result_type, function, expression.lhs, expression.rhs)

    def lower_getitem(self, result_type: Any, expression: Any, owner: Any, index: Any, _: Any) -> Value:
        if (address := self._emit_item_address(owner, index)) is None:
            return self._emit_operator(result_type, operator.getitem, owner, index)
        array_type = self.typeof(owner.name)
        item = arrayobj.load_item(self.context, self.builder, array_type, address)
        return self.context.cast(self.builder, item, array_type.dtype, result_type)

    def _lower_call_normal(self, callee_type: Any, expression: Any, signature: Any) -> Value:
        if hasattr(callee_type, "linkage"):
            operands = expression.args, expression.vararg, expression.kws
            arguments = self.fold_call_args(callee_type, signature, *operands)
            return self._emit_call(self.builder, callee_type, signature, arguments)
        if callee_type == _get_operator_type(len) and isinstance(signature.args[0], types.Array):
            return get_field(self.builder, self._emit_array_field(expression.args[0], "shape"), 0)
        return super()._lower_call_normal(callee_type, expression, signature)

    def _emit_field(self, result_type: Any, owner: Any, index: int) -> Value:
        field = get_field(self.builder, self.loadvar(owner.name), index)
        return self.context.cast(self.builder, field, self.typeof(owner.name)[index], result_type)

    def _emit_array_field(self, array: Any, name: str) -> Value:
        return get_array_field(self.builder, self.loadvar(array.name), name)

    def _emit_operator(self, result_type: Any, function: Any, *operands: Any) -> Value:
        callee_type, operand_types = _get_operator_type(function), [self.typeof(x.name) for x in operands]
        signature = typing_context.resolve_function_type(callee_type, operand_types, {})
        values = list(map(self._cast_var, operands, signature.args, strict=True))
        result = self.context.get_function(callee_type, signature)(self.builder, values)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _emit_item_store(self, owner: Any, index: Any, value: Any) -> None:
        if (address := self._emit_item_address(owner, index)) is None:
            self._emit_operator(types.Any, operator.setitem, owner, index, value)
        else:
            array_type = self.typeof(owner.name)
            item = self._cast_var(value, array_type.dtype)
            arrayobj.store_item(self.context, self.builder, array_type, item, address)

    def _emit_item_address(self, array: Any, index: Any) -> Value | None:
        """Emit the address of `array[index]`. Return None unless that is one item of a contiguous array."""
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = list(index_type) if is_tuple else [index_type]
        if not (
            isinstance(array_type, types.Array)
            and (array_type.layout, array_type.ndim) == ("C", len(index_types))
            and all(isinstance(type_, types.Integer) for type_ in index_types)
        ):
            return None
        shape, indices, offset = self._emit_array_field(array, "shape"), self.loadvar(index.name), None
        for axis, type_ in enumerate(index_types):
            length = get_field(builder, shape, axis)
            value = get_field(builder, indices, axis) if is_tuple else indices
            value = arrayobj.fix_integer_index(self.context, builder, type_, value, length)
            offset = value if offset is None else builder.add(builder.mul(offset, length), value)
        return builder.gep(self._emit_array_field(array, "data"), [offset])
