"""The native functions that Python calls, written against the C interfaces of CPython and NumPy.

A whole product of small matrices takes less time than reading one array's `shape` and `strides` from
Python, so the warm path is generated too. All follow CPython's METH_FASTCALL convention.

`run(frame, a, b, out, bias, alpha, beta)` launches a packed frame. Operands are arrays or addresses.

`empty(shape, dtype)` is `numpy.empty` with the allocator for results; the shape is packed as in a route.

`call(routes, find_route, a, b, out, bias, alpha, beta, *options)` is a warm `matmul`. It makes a key from
all that decides the route (types, shapes, strides and flags; the options by identity) and looks it up in
the dict `routes`. On a miss it calls `find_route(key, a, b, ...)`. A route is a tuple that begins
`(frame, result_shape, result_dtype, general)`. If `frame` is None, or `out` may overlap an input,
`general(a, b, out, bias, alpha, beta)` gives the result. It returns NotImplemented for anything but
plain arrays and numbers.
"""

import struct
from collections.abc import Sequence

from gemmtune.backends.cpu import frame as frames
from gemmtune.backends.cpu.frame import Frame
from gemmtune.codegen import Bool, Function, Index, Int, Module, Pointer, Variable, maximum, minimum, select

FUNCTIONS = ("run", "empty", "call")

#: Addresses that Python fills in, in this order.
IMPORTS = (
    "ndarray",
    "float",
    "int",
    "None",
    "NotImplemented",
    "MemoryError",
    "handler",
    "PyArray_NewFromDescr",
    "PyDataMem_SetHandler",
)

# Offsets in words, the same from CPython 3.11 and NumPy 2.0 on. `runtime` checks the object header's size.
_TYPE = 1
_DATA, _NDIM, _SHAPE, _STRIDES, _DESCR, _FLAGS = 2, 3, 4, 5, 7, 8
_DESCR_IDENTITY, _DESCR_ITEMSIZE = 3, 5  # the first holds the kind, byte order and type number
_ALIGNED_AND_WRITEABLE = 0x500

_MAX_DIMENSIONS = 64
_MAX_ARGUMENTS = 16
_SMALL_RESULT_BYTES = 16 << 10  # below this, changing NumPy's allocator costs more than it gains
_ONE = struct.unpack("q", struct.pack("d", 1))[0]


def pack_shape(shape: Sequence[int], nbytes: int) -> bytes:
    return struct.pack(f"{len(shape) + 2}q", nbytes, len(shape), *shape)


def add_entries(module: Module) -> None:
    _execute(module.function("execute", 7))
    _allocate(module.function("allocate", 2))
    _run(module.function("run", 3))
    _empty(module.function("empty", 3))
    _follow(module.function("follow", 2))
    _call(module.function("call", 3))


def _imported(code: Function, name: str) -> Int:
    return code.static("imports", len(IMPORTS))[IMPORTS.index(name)]


def _is(python_object: Int, type_name: str) -> Bool:
    return Pointer.to(python_object)[_TYPE].equals(_imported(python_object.code, type_name))


def _is_none(python_object: Int) -> Bool:
    return python_object.equals(_imported(python_object.code, "None"))


def _give_new_reference(code: Function, python_object: Int) -> None:
    code.call("Py_IncRef", python_object)
    code.give(python_object)


def _contents(python_bytes: Int) -> Pointer:
    return Pointer.to(python_bytes.code.call("PyBytes_AsString", python_bytes))


def _double_bits(number: Int) -> Int:
    code = number.code
    value = code.invoke("PyFloat_AsDouble", "double", f"i64 {number}")
    return Int(code, code.let(f"bitcast double {value} to i64"))


def _axes(array: Pointer) -> tuple[Int, Pointer, Pointer]:
    return (array + _NDIM).view("int32")[0], Pointer.to(array[_SHAPE]), Pointer.to(array[_STRIDES])


def _execute(code: Function) -> None:
    """Fills in a copy of a frame and launches it. Returns non-zero with an exception set, on failure."""
    packed, *operands, alpha, beta = code.arguments
    frame = Frame(code.buffer("int64", frames.WORDS))
    frame.words.store(_contents(packed).load(frames.WORDS))
    for name, operand in zip(frames.OPERANDS, operands, strict=False):
        with code.when(_is(operand, "ndarray")):
            frame[name] = Pointer.to(operand)[_DATA]
        with code.when(_is(operand, "int")):
            frame[name] = code.call("PyLong_AsVoidPtr", operand)
    frame["alpha"], frame["beta"] = _double_bits(alpha), _double_bits(beta)
    with code.when(code.call("PyErr_Occurred").differs(0)):
        code.give(1)
    failed = code.counter()
    for is_long in code.either(frame["release_gil"].differs(0)):
        thread_state = code.call("PyEval_SaveThread") if is_long else 0
        failed.set(code.call("launch", frame.words.address))
        if is_long:
            code.call("PyEval_RestoreThread", thread_state)
    with code.when(failed.get().differs(0)):
        code.call("PyErr_SetNone", _imported(code, "MemoryError"))
    code.give(failed.get())


def _allocate(code: Function) -> None:
    packed, dtype = code.arguments
    shape = _contents(packed)
    for is_small in code.either(shape[0] < _SMALL_RESULT_BYTES):
        set_handler = _imported(code, "PyDataMem_SetHandler")
        if not is_small:
            usual = code.call(set_handler, _imported(code, "handler"))
        code.call("Py_IncRef", dtype)  # the array takes this reference over
        new_array = _imported(code, "PyArray_NewFromDescr")
        array = code.call(new_array, _imported(code, "ndarray"), dtype, shape[1], shape + 2, 0, 0, 0, 0)
        if not is_small:
            code.call("Py_DecRef", code.call(set_handler, usual))
            code.call("Py_DecRef", usual)
        code.give(array)


def _run(code: Function) -> None:
    arguments = Pointer.to(code.arguments[1])
    with code.when(code.call("execute", *(arguments[i] for i in range(7))).equals(0)):
        _give_new_reference(code, _imported(code, "None"))


def _empty(code: Function) -> None:
    arguments = Pointer.to(code.arguments[1])
    code.give(code.call("allocate", arguments[0], arguments[1]))


def _extent(array_object: Int) -> tuple[Int, Int]:
    """The addresses of an array's first byte and of the one after its last."""
    code, array = array_object.code, Pointer.to(array_object)
    low = code.counter(array[_DATA])
    high = code.counter(array[_DATA] + Pointer.to(array[_DESCR])[_DESCR_ITEMSIZE])
    ndim, shape, strides = _axes(array)
    with code.loop(ndim) as axis:
        reach = (shape[axis] - 1) * strides[axis]
        low.set(low.get() + minimum(reach, 0))
        high.set(high.get() + maximum(reach, 0))
    return low.get(), high.get()


def _follow(code: Function) -> None:
    """Follows a route, given the address of `a, b, out, bias, alpha, beta`."""
    route, arguments = code.arguments[0], Pointer.to(code.arguments[1])
    a, b, out, bias, alpha, beta = (arguments[i] for i in range(6))
    frame, shape, dtype = (code.call("PyTuple_GetItem", route, i) for i in range(3))

    def go_the_general_way() -> None:
        code.give(code.call("PyObject_Vectorcall", code.call("PyTuple_GetItem", route, 3), arguments, 6, 0))

    with code.when(_is_none(frame)):
        go_the_general_way()
    result = Variable(out)
    for allocates in code.either(_is_none(out)):
        if allocates:
            result.set(code.call("allocate", shape, dtype))
            with code.when(result.get().equals(0)):
                code.give()
            continue
        out_low, out_high = _extent(out)
        for operand in (a, b, bias):
            with code.when(~_is_none(operand)):
                low, high = _extent(operand)
                with code.when((low < out_high) & (out_low < high)):
                    go_the_general_way()
        code.call("Py_IncRef", out)
    with code.when(code.call("execute", frame, a, b, result.get(), bias, alpha, beta).equals(0)):
        code.give(result.get())
    code.call("Py_DecRef", result.get())


def _make_key(code: Function, arguments: Pointer, count: Int) -> Int:
    words, length = code.buffer("int64", 4 * (2 + 2 * _MAX_DIMENSIONS) + _MAX_ARGUMENTS), code.counter()

    def append(word: Index) -> None:
        words[length.get()] = word
        length.set(length.get() + 1)

    with code.loop(6, start=2) as position:
        for is_absent in code.either(_is_none(arguments[position])):
            if is_absent:
                append(-1)
                continue
            array = Pointer.to(arguments[position])
            ndim, shape, strides = _axes(array)
            append(ndim | (array[_FLAGS] & _ALIGNED_AND_WRITEABLE))
            append(Pointer.to(array[_DESCR])[_DESCR_IDENTITY])
            with code.loop(ndim) as axis:
                append(shape[axis])
                append(strides[axis])
    alpha, beta = _double_bits(arguments[6]), _double_bits(arguments[7])
    present = select(alpha.equals(_ONE), 0, 1) + select(code.integer(beta * 2).equals(0), 0, 2)
    append(present + select(_is(arguments[6], "int"), 0, 4) + select(_is(arguments[7], "int"), 0, 8))
    with code.when(code.call("PyErr_Occurred").differs(0)):
        code.give()
    with code.loop(count, start=8) as position:
        append(arguments[position])
    return code.call("PyBytes_FromStringAndSize", words, length.get() * 8)


def _call(code: Function) -> None:
    arguments, count = Pointer.to(code.arguments[1]), code.arguments[2]
    routes, find_route, a, b, out, bias, alpha, beta = (arguments[i] for i in range(8))
    is_plain = _is(a, "ndarray") & _is(b, "ndarray")
    for optional in (out, bias):
        is_plain &= _is(optional, "ndarray") | _is_none(optional)
    for number in (alpha, beta):
        is_plain &= _is(number, "int") | _is(number, "float")
    with code.when(~is_plain):
        _give_new_reference(code, _imported(code, "NotImplemented"))

    key = _make_key(code, arguments, count)
    with code.when(key.equals(0)):
        code.give()
    route = Variable(code.call("PyDict_GetItemWithError", routes, key))
    code.call("Py_IncRef", route.get())  # another thread may drop it, and its kernel, from the dict
    with code.when(route.get().equals(0)):
        request = code.buffer("int64", _MAX_ARGUMENTS)
        request[0] = key
        with code.loop(count, start=2) as position:
            request[position - 1] = arguments[position]
        route.set(code.call("PyObject_Vectorcall", find_route, request, count - 1, 0))
    code.call("Py_DecRef", key)
    with code.when(route.get().differs(0)):
        result = code.call("follow", route.get(), (arguments + 2).address)
        code.call("Py_DecRef", route.get())
        code.give(result)
