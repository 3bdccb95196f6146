"""The native functions for tensors, written against the C interfaces of CPython and torch.

`torch.bmm` on small tensors takes less time than Python needs to look at them, so the warm path is
generated, as it is for NumPy's arrays.

`call(a, b, out, bias, alpha, beta, *options)` is bound to a tuple `(memo, find_route)`. It makes a key from
all that torch's dispatcher would look at: the tensors' types, layouts, dispatch keys and need of gradients,
the thread's dispatch keys, and `tensors.SETTINGS`. The options count by identity. It follows the `Route` that
the dict `memo` has for the key, or else that from `find_route(key, a, b, ...)`. It returns NotImplemented
for anything but numbers and plain, dense tensors.

The `STAND_INS` replace the C functions behind `torch.matmul`, `Tensor.matmul` and `@`. They pass a batched
product of two plain tensors to the callable `offer`. Every other call, and any that it answers with
NotImplemented, goes to the original.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from gemmtune.codegen import Bool, Function, Index, Int, Module, Pointer, Variable, select

#: With the number of operands that each finds in its tuple of arguments.
STAND_INS = {"matmul_function": 2, "matmul_method": 1, "matmul_operator": 1}

#: Torch's functions, by their symbols. Those of its stable C shim take the address of an `at::Tensor`.
FUNCTIONS = {
    "rank": "aoti_torch_get_dim",
    "shape": "aoti_torch_get_sizes",
    "strides": "aoti_torch_get_strides",
    "dtype": "aoti_torch_get_dtype",
    "data": "aoti_torch_get_data_ptr",
    "itemsize": "aoti_torch_dtype_element_size",
    "empty": "aoti_torch_empty_strided",
    "delete": "aoti_torch_delete_tensor_object",
    "requires_grad": "_ZNK3c1010TensorImpl13requires_gradEv",
    "wrap": "_Z16THPVariable_WrapON2at10TensorBaseE",
}

#: Words that Python fills in, in this order.
IMPORTS = (
    *("Tensor", "Parameter", "float", "int", "None", "NotImplemented", "MemoryError", "settings", "offer"),
    *("keys_offset", "foreign_keys", "library", "thread_keys_name", "thread_keys_slot"),
    *FUNCTIONS,
    *(f"original_{name}" for name in STAND_INS),
)

# Offsets in words: a Python object's type, a tuple's length and items, and a tensor's `at::Tensor`.
_TYPE, _LENGTH, _ITEMS, PAYLOAD = 1, 2, 3, 2
_A, _B, _OUT, _BIAS, _ALPHA, _BETA, _OPTIONS = range(7)

_MAX_RANK = 16
_MAX_ARGUMENTS = 16
_ONE = struct.unpack("q", struct.pack("d", 1))[0]


class Route(NamedTuple):
    """The way for all calls with one key. With no fields set, it declines them."""

    #: Takes `a, b, out, bias, alpha, beta`, and gives the result.
    general: Callable[..., Any] | None = None
    #: If set, it is used instead, on addresses, unless `out` may overlap an input.
    launch: Callable[..., None] | None = None
    allocate: Callable[[], Any] | None = None
    #: If set, the result is allocated natively from it: torch's number for the type, rank, shape and strides.
    layout: bytes | None = None
    #: Is told of `out` once `launch` has written to it.
    written: Callable[[Any], None] | None = None
    #: What the key knows by identity, and so must outlive it.
    options: tuple = ()


def add_entries(module: Module, settings: int) -> None:
    _thread_keys(module.function("thread_keys", 0))
    _make_key(module.function("make_key", 3), settings)
    _allocate(module.function("allocate", 1))
    _follow(module.function("follow", 2))
    _call(module.function("call", 3))
    for name, operands in STAND_INS.items():
        _stand_in(module.function(name, 3), operands)


# Python's objects


def _imported(code: Function, name: str) -> Int:
    return code.static("imports", len(IMPORTS))[IMPORTS.index(name)]


def _is(python_object: Int, name: str) -> Bool:
    return python_object.equals(_imported(python_object.code, name))


def _has_type(python_object: Int, first: str, second: str) -> Bool:
    kind = Pointer.to(python_object)[_TYPE]
    return _is(kind, first) | _is(kind, second)


def _items(python_tuple: Int) -> Pointer:
    return Pointer.to(python_tuple) + _ITEMS


def _field(route: Int, name: str) -> Int:
    return _items(route)[Route._fields.index(name)]


def _apply(function: Int, arguments: Pointer | int, count: Index) -> Int:
    address = arguments.address if isinstance(arguments, Pointer) else arguments
    return function.code.call("PyObject_Vectorcall", function, address, count, 0)


def _fail_if_null(python_object: Int, *held: Int) -> None:
    code = python_object.code
    with code.when(python_object.equals(0)):
        for other in held:
            code.call("Py_DecRef", other)
        code.give()


def _decline(code: Function) -> None:
    code.call("Py_IncRef", _imported(code, "NotImplemented"))
    code.give(_imported(code, "NotImplemented"))


# Torch's


def _ask(tensor: Int, name: str) -> Int:
    code, answer = tensor.code, tensor.code.buffer("int64", 1)
    answer[0] = 0
    code.call(_imported(code, name), Pointer.to(tensor) + PAYLOAD, answer)
    return answer[0]


def _dispatch_keys(tensor: Int) -> Int:
    return Pointer.to(Pointer.to(tensor)[PAYLOAD])[_imported(tensor.code, "keys_offset")]


def _unless_plain(tensor: Int, leave: Callable[[], None]) -> None:
    """Only a plain, dense tensor may be asked for its layout."""
    code = tensor.code
    with code.when(~_has_type(tensor, "Tensor", "Parameter")):
        leave()
    with code.when((_dispatch_keys(tensor) & _imported(code, "foreign_keys")).differs(0)):
        leave()


def _axes(tensor: Int) -> tuple[Int, Pointer, Pointer]:
    return _ask(tensor, "rank"), Pointer.to(_ask(tensor, "shape")), Pointer.to(_ask(tensor, "strides"))


def _extent(tensor: Int) -> tuple[Int, Int]:
    """The addresses of a tensor's first byte and of the one after its last. No stride is negative."""
    code, start = tensor.code, _ask(tensor, "data")
    (rank, shape, strides), elements = _axes(tensor), code.counter(1)
    with code.loop(rank) as axis:
        elements.set(elements.get() + (shape[axis] - 1) * strides[axis])
    return start, start + elements.get() * code.call(_imported(code, "itemsize"), _ask(tensor, "dtype"))


def _thread_keys(code: Function) -> None:
    """The address of this thread's included and excluded dispatch keys, which is looked up once."""
    slot = _imported(code, "thread_keys_slot")
    known = code.call("pthread_getspecific", slot)
    with code.when(known.differs(0)):
        code.give(known)
    address = code.call("dlsym", _imported(code, "library"), _imported(code, "thread_keys_name"))
    code.call("pthread_setspecific", slot, address)
    code.give(address)


# A call


def _make_key(code: Function, settings: int) -> None:
    context, arguments, count = code.arguments[0], Pointer.to(code.arguments[1]), code.arguments[2]
    words, length = code.buffer("int64", 4 * (2 + 2 * _MAX_RANK) + _MAX_ARGUMENTS + settings), code.counter()

    def append(word: Index) -> None:
        words[length.get()] = word
        length.set(length.get() + 1)

    thread_keys = Pointer.to(code.call("thread_keys"))
    for word in (context, thread_keys[0], thread_keys[1]):
        append(word)
    with code.loop(_ALPHA) as position:
        tensor = arguments[position]
        for is_absent in code.either(_is(tensor, "None") & (position >= _OUT)):
            if is_absent:
                append(-1)
                continue
            _unless_plain(tensor, lambda: _decline(code))
            rank, shape, strides = _axes(tensor)
            with code.when(rank > _MAX_RANK):
                _decline(code)
            requires_grad = code.call(_imported(code, "requires_grad"), Pointer.to(tensor)[PAYLOAD]) & 1
            append(rank + requires_grad * 2**8 + _ask(tensor, "dtype") * 2**16)
            append(_dispatch_keys(tensor))
            with code.loop(rank) as axis:
                append(shape[axis])
                append(strides[axis])
    kinds: Index = 0
    for number in (arguments[_ALPHA], arguments[_BETA]):
        with code.when(~_has_type(number, "int", "float")):
            _decline(code)
        value = code.invoke("PyFloat_AsDouble", "double", f"i64 {number}")
        bits = Int(code, code.let(f"bitcast double {value} to i64"))
        kinds = 3 * kinds + select(bits.equals(_ONE), 1, select(code.integer(bits * 2).equals(0), 0, 2))
    with code.when(code.call("PyErr_Occurred").differs(0)):
        code.give()
    with code.loop(count, start=_OPTIONS) as position:
        append(arguments[position])
    for index in range(settings):  # each is small, and a short key is quick to hash
        setting = _apply(_items(_imported(code, "settings"))[index], 0, 0)
        _fail_if_null(setting)
        kinds = 2**11 * kinds + code.call("PyLong_AsSsize_t", setting)
        code.call("Py_DecRef", setting)
    append(kinds)
    code.give(code.call("PyBytes_FromStringAndSize", words, length.get() * 8))


def _allocate(code: Function) -> None:
    (route,), handle = code.arguments, code.buffer("int64", 1)
    with code.when(_is(_field(route, "layout"), "None")):
        code.give(_apply(_field(route, "allocate"), 0, 0))
    layout, cpu = Pointer.to(code.call("PyBytes_AsString", _field(route, "layout"))), 0
    dtype, rank, shape = layout[0], layout[1], layout + 2
    status = code.call(_imported(code, "empty"), rank, shape, shape + rank, dtype, cpu, 0, handle)
    with code.when(status.is_failure()):
        code.call("PyErr_SetNone", _imported(code, "MemoryError"))
        code.give()
    tensor = code.call(_imported(code, "wrap"), handle[0])
    code.call(_imported(code, "delete"), handle[0])
    code.give(tensor)


def _follow(code: Function) -> None:
    route, arguments = code.arguments[0], Pointer.to(code.arguments[1])
    a, b, out, bias = (arguments[i] for i in range(_ALPHA))

    def go_the_general_way() -> None:
        code.give(_apply(_field(route, "general"), arguments, _OPTIONS))

    with code.when(_is(_field(route, "general"), "None")):
        _decline(code)
    with code.when(_is(_field(route, "launch"), "None")):
        go_the_general_way()
    result = Variable(out)
    for allocates in code.either(_is(out, "None")):
        if allocates:
            result.set(code.call("allocate", route))
            _fail_if_null(result.get())
            continue
        out_low, out_high = _extent(out)
        for operand in (a, b, bias):
            with code.when(~_is(operand, "None")):
                low, high = _extent(operand)
                with code.when((low < out_high) & (out_low < high)):
                    go_the_general_way()
        code.call("Py_IncRef", out)

    operands = code.buffer("int64", _OPTIONS)
    for position, tensor in enumerate((a, b, result.get(), bias)):
        for is_absent in code.either(_is(tensor, "None")):
            operands[position] = code.call("PyLong_FromVoidPtr", 0 if is_absent else _ask(tensor, "data"))
    operands[_ALPHA], operands[_BETA] = arguments[_ALPHA], arguments[_BETA]
    outcome = _apply(_field(route, "launch"), operands, _OPTIONS)
    for position in range(_ALPHA):
        code.call("Py_DecRef", operands[position])
    _fail_if_null(outcome, result.get())
    code.call("Py_DecRef", outcome)
    with code.when(~_is(_field(route, "written"), "None")):
        outcome = _apply(_field(route, "written"), arguments + _OUT, 1)
        _fail_if_null(outcome, result.get())
        code.call("Py_DecRef", outcome)
    code.give(result.get())


def _call(code: Function) -> None:
    context, arguments, count = code.arguments
    memo, find_route = _items(context)[0], _items(context)[1]
    key = code.call("make_key", context, arguments, count)
    with code.when(key.equals(0) | _is(key, "NotImplemented")):
        code.give(key)
    route = Variable(code.call("PyDict_GetItemWithError", memo, key))
    code.call("Py_IncRef", route.get())  # another thread may drop it, and its kernel, from the dict
    with code.when(route.get().equals(0)):
        request = code.buffer("int64", _MAX_ARGUMENTS)
        request[0] = key
        with code.loop(count) as position:
            request[position + 1] = Pointer.to(arguments)[position]
        route.set(_apply(find_route, request, count + 1))
    code.call("Py_DecRef", key)
    _fail_if_null(route.get())
    result = code.call("follow", route.get(), arguments)
    code.call("Py_DecRef", route.get())
    code.give(result)


def _stand_in(code: Function, count: int) -> None:
    """Follows METH_VARARGS | METH_KEYWORDS, as the original does."""
    receiver, positional, keywords = code.arguments

    def pass_on() -> None:
        code.give(code.call(_imported(code, f"original_{code.name}"), *code.arguments))

    with code.when(keywords.differs(0) | Pointer.to(positional)[_LENGTH].differs(count)):
        pass_on()
    a, b = _items(positional)[0] if count == 2 else receiver, _items(positional)[count - 1]
    _unless_plain(a, pass_on)
    _unless_plain(b, pass_on)
    with code.when((_ask(a, "rank") > 2) | (_ask(b, "rank") > 2)):
        operands = code.buffer("int64", 2)
        operands[0], operands[1] = a, b
        result = _apply(_imported(code, "offer"), operands, 2)
        with code.when(~_is(result, "NotImplemented")):
            code.give(result)
        code.call("Py_DecRef", result)
    pass_on()
