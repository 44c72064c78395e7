"""How compiled functions call each other, and how Python calls a kernel.

Numba passes a tuple as all the fields of all its arrays, which multiplies the size of the code. Here an
aggregate (an array or a tuple) is passed by address, and a field is loaded where it is used.

As in Numba, a function returns a status, which is 0 unless it raised an exception. Its first two parameters
are the addresses of the result and of the exception.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, datamodel

_ARRAY_MODEL = datamodel.default_manager[types.float64[::1]]  # all arrays have the same fields


def is_aggregate(llvm_type: ir.Type) -> bool:
    return isinstance(llvm_type, ir.Aggregate)


def allocate_variable(builder: ir.IRBuilder, llvm_type: ir.Type) -> ir.Value:
    """Return the address of an uninitialized variable in the function's stack frame."""
    with builder.goto_entry_block():
        return builder.alloca(llvm_type)


def load_immutable(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Emit a load from `address`, which must keep its content for as long as the value is used."""
    value = builder.load(address)
    value.address = address
    return value


def get_address(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return the address that `value` was loaded from by `load_immutable`, or else that of a copy."""
    if hasattr(value, "address"):
        return value.address
    builder.store(value, address := allocate_variable(builder, value.type))
    return address


def get_field(builder: ir.IRBuilder, aggregate: ir.Value, index: int) -> ir.Value:
    """Emit field `index` of `aggregate`."""
    if hasattr(aggregate, "address"):
        return load_immutable(builder, cgutils.gep_inbounds(builder, aggregate.address, 0, index))
    return builder.extract_value(aggregate, index)


def get_array_field(builder: ir.IRBuilder, array: ir.Value, name: str) -> ir.Value:
    """Emit a field of `array`, such as "data" or "shape"."""
    return get_field(builder, array, _ARRAY_MODEL.get_field_position(name))


def get_function_type(result_type: ir.Type, parameter_types: Sequence[ir.Type]) -> ir.FunctionType:
    parameters = [type_.as_pointer() if is_aggregate(type_) else type_ for type_ in parameter_types]
    outputs = result_type.as_pointer(), callconv.excinfo_ptr_t.as_pointer()
    return ir.FunctionType(callconv.errcode_t, [*outputs, *parameters])


def declare_function(
    module: ir.Module, name: str, result_type: ir.Type, parameter_types: Sequence[ir.Type], is_inline: bool
) -> ir.Function:
    function = ir.Function(module, get_function_type(result_type, parameter_types), name)
    function.attributes.add("alwaysinline" if is_inline else "noinline")
    for parameter, parameter_type in zip(function.args[2:], parameter_types, strict=True):
        if is_aggregate(parameter_type) and not is_inline:  # so that a store does not invalidate its fields
            parameter.attributes.update(("noalias", "readonly", "captures(none)"))
    return function


def emit_call(
    builder: ir.IRBuilder, callee: ir.Value, exception_address: ir.Value, arguments: Sequence[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    """Emit a call of `callee`, which has a type from `get_function_type`. Return its status and result."""
    result_address = allocate_variable(builder, callee.function_type.args[0].pointee)
    operands = [get_address(builder, value) if is_aggregate(value.type) else value for value in arguments]
    status = builder.call(callee, [result_address, exception_address, *operands])
    return status, load_immutable(builder, result_address)


def _emit_unboxing(api: Any, numba_type: Any, python_object: ir.Value, address: ir.Value) -> None:
    """Emit the conversion of `python_object` to `address`. The dispatcher has checked its type."""
    if isinstance(numba_type, types.Array):
        api.numba_array_adaptor(python_object, api.builder.bitcast(address, api.voidptr))
    elif isinstance(numba_type, types.BaseTuple):
        for index, field_type in enumerate(numba_type):
            field_address = cgutils.gep_inbounds(api.builder, address, 0, index)
            _emit_unboxing(api, field_type, api.tuple_getitem(python_object, index), field_address)
    else:
        api.builder.store(api.to_native_value(numba_type, python_object).value, address)


def emit_python_wrapper(context: Any, callee: ir.Function, signature: Any, name: str) -> None:
    """Define `name` in the module of `callee`, as a CPython function that calls it without the GIL."""
    object_type = context.get_value_type(types.pyobject)
    wrapper = ir.Function(callee.module, ir.FunctionType(object_type, [object_type] * 3), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    api, arguments = context.get_python_api(builder), []
    for index, argument_type in enumerate(signature.args):
        address = allocate_variable(builder, context.get_value_type(argument_type))
        _emit_unboxing(api, argument_type, api.tuple_getitem(wrapper.args[1], index), address)
        arguments.append(load_immutable(builder, address))
    with builder.if_then(cgutils.is_not_null(builder, api.err_occurred())):  # such as an integer's overflow
        builder.ret(api.get_null_object())
    exception_address = cgutils.alloca_once(builder, callconv.excinfo_ptr_t)
    thread_state = api.save_thread()
    code, result = emit_call(builder, callee, exception_address, arguments)
    api.restore_thread(thread_state)
    status = context.call_conv._get_return_status(builder, code, builder.load(exception_address))
    with builder.if_then(status.is_ok):
        builder.ret(api.from_native_return(signature.return_type, result, None))
    context.call_conv.raise_error(builder, api, status)
    builder.ret(api.get_null_object())
