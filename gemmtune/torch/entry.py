"""The native functions for tensors, written against CPython's C interface and DLPack's.

`torch.bmm` on small tensors takes about as long as Python needs to look at them, so the warm path is
generated, as it is for NumPy's arrays.

`call(a, b, out, bias, alpha, beta, *options)` is bound to a tuple `(memo, find_route)`. It makes a key from
the tensors' types, shapes and strides, `tensors.SETTINGS`, and the options by identity. The dict `memo` gives
a chain of `Route`s for it, and the first whose guards pass is followed. If none does, the route comes from
`find_route(key, a, b, ...)`. It returns NotImplemented for anything but plain tensors and numbers.

`matmul_function`, `matmul_method` and `matmul_operator` stand in for the C functions behind `torch.matmul`,
`Tensor.matmul` and `@`. They offer a batched product of two plain tensors to the callable `offer`, and pass
every other call, and any that it answers with NotImplemented, to the original.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from gemmtune.codegen import Bool, Function, Index, Int, Module, Pointer, Variable, select

#: With the number of operands that each finds in its tuple of arguments.
STAND_INS = {"matmul_function": 2, "matmul_method": 1, "matmul_operator": 1}

#: Addresses that Python fills in, in this order.
IMPORTS = (
    *("Tensor", "Parameter", "float", "int", "None", "True", "NotImplemented"),
    *("settings", "describe", "offer"),
    *(f"original_{name}" for name in STAND_INS),
)


class Route(NamedTuple):
    """The way for all calls with the same key and guards. With no fields set, it declines them."""

    #: Takes `a, b, out, bias, alpha, beta`, and gives the result.
    general: Callable[..., Any] | None = None
    #: If set, it is used instead, on addresses, unless `out` may overlap an input.
    launch: Callable[..., None] | None = None
    allocate: Callable[[], Any] | None = None
    #: Is told of `out` once `launch` has written to it.
    written: Callable[[Any], None] | None = None
    #: One for each of a, b, out and bias, which checks all that torch's dispatcher would look at.
    guards: tuple = ()
    following: "Route | None" = None
    #: What the key knows by identity, and so must outlive it.
    options: tuple = ()


# Offsets in words: a Python object's type, a tuple's length and items, and the fields of a DLTensor.
_TYPE, _LENGTH, _ITEMS = 1, 2, 3
_DATA, _DEVICE, _RANK_AND_TYPE, _SHAPE, _STRIDES, _BYTE_OFFSET = range(6)
_DESCRIPTION_WORDS = 6
_A, _B, _OUT, _BIAS, _ALPHA, _BETA, _OPTIONS = range(7)

_MAX_RANK = 16
_MAX_ARGUMENTS = 16
_ONE = struct.unpack("q", struct.pack("d", 1))[0]


def add_entries(module: Module, settings: int) -> None:
    _describe(module.function("describe_tensor", 2))
    _make_key(module.function("make_key", 4), settings)
    _passes(module.function("passes", 2))
    _follow(module.function("follow", 3))
    _call(module.function("call", 3))
    for name, operands in STAND_INS.items():
        _stand_in(module.function(name, 3), operands)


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


def _rank(description: Pointer) -> Int:
    return (description + _RANK_AND_TYPE).view("int32")[0]


def _start(description: Pointer) -> Int:
    return description[_DATA] + description[_BYTE_OFFSET]


def _end(description: Pointer) -> Int:
    """The address after a tensor's last byte. Torch's strides are never negative."""
    code = description.code
    shape, strides, elements = (
        Pointer.to(description[_SHAPE]),
        Pointer.to(description[_STRIDES]),
        code.counter(1),
    )
    with code.loop(_rank(description)) as axis:
        elements.set(elements.get() + (shape[axis] - 1) * strides[axis])
    bits = (description + _RANK_AND_TYPE).view("int8")[5] & 0xFF
    return _start(description) + elements.get() * (bits // 8)


def _described(tensor: Int, description: Pointer) -> Bool:
    return tensor.code.call("describe_tensor", tensor, description.address).differs(0)


def _describe(code: Function) -> None:
    """Fills in a DLTensor, and returns whether it could."""
    tensor, description = code.arguments
    with code.when(_has_type(tensor, "Tensor", "Parameter")):
        with code.when((code.call(_imported(code, "describe"), tensor, description) & 0xFFFFFFFF).equals(0)):
            code.give(select(_rank(Pointer.to(description)) <= _MAX_RANK, 1, 0))
        code.call("PyErr_Clear")  # it has no memory of its own


def _make_key(code: Function, settings: int) -> None:
    context, address, count, described = code.arguments
    arguments = Pointer.to(address)
    words, length = code.buffer("int64", 4 * (2 + 2 * _MAX_RANK) + _MAX_ARGUMENTS + settings), code.counter()

    def append(word: Index) -> None:
        words[length.get()] = word
        length.set(length.get() + 1)

    append(context)
    with code.loop(_ALPHA) as position:
        for is_absent in code.either(_is(arguments[position], "None")):
            if is_absent:
                append(-1)
                continue
            description = Pointer.to(described) + position * _DESCRIPTION_WORDS
            append(description[_RANK_AND_TYPE])
            append(description[_DEVICE])
            with code.loop(_rank(description)) as axis:
                append(Pointer.to(description[_SHAPE])[axis])
                append(Pointer.to(description[_STRIDES])[axis])
    for number in (arguments[_ALPHA], arguments[_BETA]):
        value = code.invoke("PyFloat_AsDouble", "double", f"i64 {number}")
        bits = Int(code, code.let(f"bitcast double {value} to i64"))
        append(select(bits.equals(_ONE), 1, select(code.integer(bits * 2).equals(0), 0, 2)))
    with code.when(code.call("PyErr_Occurred").differs(0)):
        code.give()
    with code.loop(count, start=_OPTIONS) as position:
        append(arguments[position])
    with code.loop(settings) as index:
        setting = _apply(_items(_imported(code, "settings"))[index], 0, 0)
        _fail_if_null(setting)
        append(code.call("PyLong_AsSsize_t", setting))
        code.call("Py_DecRef", setting)
    code.give(code.call("PyBytes_FromStringAndSize", words, length.get() * 8))


def _passes(code: Function) -> None:
    """Whether a route's guards pass."""
    route, arguments = code.arguments[0], Pointer.to(code.arguments[1])
    with code.loop(_ALPHA) as position:
        guard = _items(_field(route, "guards"))[position]
        with code.when(~_is(guard, "None")):
            verdict = _apply(guard, arguments + position, 1)
            code.call("Py_DecRef", verdict)
            with code.when(~_is(verdict, "True")):
                code.call("PyErr_Clear")
                code.give(0)
    code.give(1)


def _follow(code: Function) -> None:
    route, arguments = code.arguments[0], Pointer.to(code.arguments[1])
    a, b, c, bias = (Pointer.to(code.arguments[2]) + i * _DESCRIPTION_WORDS for i in range(_ALPHA))
    out = arguments[_OUT]

    def go_the_general_way() -> None:
        code.give(_apply(_field(route, "general"), arguments, _OPTIONS))

    with code.when(_is(_field(route, "general"), "None")):
        _decline(code)
    with code.when(_is(_field(route, "launch"), "None")):
        go_the_general_way()
    result = Variable(out)
    for allocates in code.either(_is(out, "None")):
        if allocates:
            result.set(_apply(_field(route, "allocate"), 0, 0))
            _fail_if_null(result.get())
            _described(result.get(), c)
            continue
        for position, operand in ((_A, a), (_B, b), (_BIAS, bias)):
            with (
                code.when(~_is(arguments[position], "None")),
                code.when((_start(operand) < _end(c)) & (_start(c) < _end(operand))),
            ):
                go_the_general_way()
        code.call("Py_IncRef", out)

    operands = code.buffer("int64", _OPTIONS)
    for position, description in enumerate((a, b, c, bias)):
        operands[position] = code.call("PyLong_FromVoidPtr", _start(description))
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
    context, address, count = code.arguments
    arguments, described = Pointer.to(address), code.buffer("int64", _ALPHA * _DESCRIPTION_WORDS)
    memo, find_route = _items(context)[0], _items(context)[1]

    are_numbers = _has_type(arguments[_ALPHA], "int", "float") & _has_type(arguments[_BETA], "int", "float")
    with code.when(~are_numbers):
        _decline(code)
    for position in range(_ALPHA):
        tensor, description = arguments[position], described + position * _DESCRIPTION_WORDS
        description[_DATA] = description[_BYTE_OFFSET] = 0
        with code.when(position < _OUT or ~_is(tensor, "None")), code.when(~_described(tensor, description)):
            _decline(code)
    key = code.call("make_key", context, address, count, described.address)
    _fail_if_null(key)
    chain = code.call("PyDict_GetItemWithError", memo, key)
    code.call("Py_IncRef", chain)  # another thread may drop it, and its kernels, from the dict
    route = code.counter(select(chain.equals(0), _imported(code, "None"), chain))
    with code.repeat() as leave:
        leave.when(_is(route.get(), "None"))
        with code.when(code.call("passes", route.get(), address).differs(0)):
            code.call("Py_DecRef", key)
            result = code.call("follow", route.get(), address, described.address)
            code.call("Py_DecRef", chain)
            code.give(result)
        route.set(_field(route.get(), "following"))
    code.call("Py_DecRef", chain)

    request = code.buffer("int64", _MAX_ARGUMENTS)
    request[0] = key
    with code.loop(count) as position:
        request[position + 1] = arguments[position]
    found = _apply(find_route, request, count + 1)
    code.call("Py_DecRef", key)
    _fail_if_null(found)
    result = code.call("follow", found, address, described.address)
    code.call("Py_DecRef", found)
    code.give(result)


def _stand_in(code: Function, count: int) -> None:
    """Follows METH_VARARGS | METH_KEYWORDS, as the original does."""
    receiver, positional, keywords = code.arguments

    def pass_on() -> None:
        code.give(code.call(_imported(code, f"original_{code.name}"), *code.arguments))

    with code.when(keywords.differs(0) | Pointer.to(positional)[_LENGTH].differs(count)):
        pass_on()
    operands, description = code.buffer("int64", 2), code.buffer("int64", _DESCRIPTION_WORDS)
    operands[0] = _items(positional)[0] if count == 2 else receiver
    operands[1] = _items(positional)[count - 1]
    has_batch: Bool | bool = False
    for position in range(2):
        with code.when(~_described(operands[position], description)):
            pass_on()
        has_batch |= _rank(description) > 2
    with code.when(has_batch):
        result = _apply(_imported(code, "offer"), operands, 2)
        with code.when(~_is(result, "NotImplemented")):
            code.give(result)
        code.call("Py_DecRef", result)
    pass_on()
