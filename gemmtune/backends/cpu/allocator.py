"""A NumPy memory handler for results: aligned to cache lines, and reusing large blocks.

The C library gives a large block back to the system when it is freed, and faulting it in again can cost
more than the product. So the last few freed results are kept. NumPy calls these with the GIL held.
"""

from gemmtune.codegen import Function, Index, Module, Pointer, round_up

KEPT_BLOCKS = 4
KEPT_BYTES = 256 << 20
_SMALLEST_KEPT_BYTES = 128 << 10
_HUGE_PAGE_BYTES = 2 << 20

#: In the order of NumPy's `PyDataMemAllocator`.
FUNCTIONS = ("result_malloc", "result_calloc", "result_realloc", "result_free")


def add_allocator(module: Module) -> None:
    malloc, calloc, realloc, free = map(module.function, FUNCTIONS, (2, 3, 3, 3))
    _malloc(malloc)
    calloc.give(calloc.call("calloc", *calloc.arguments[1:]))
    realloc.give(realloc.call("realloc", *realloc.arguments[1:]))
    _free(free)


def _kept(code: Function) -> Pointer:
    """The kept blocks, newest first; zero where there is none."""
    return code.static("kept_blocks", KEPT_BLOCKS)


def _capacity(code: Function, block: Index) -> Index:
    return code.call("malloc_usable_size", block)


def _malloc(code: Function) -> None:
    _, size = code.arguments
    kept = _kept(code)
    with code.when(size >= _SMALLEST_KEPT_BYTES), code.loop(KEPT_BLOCKS) as slot:
        block = kept[slot]
        capacity = _capacity(code, block)
        with code.when((capacity >= size) & (capacity <= 2 * size)):
            with code.loop(KEPT_BLOCKS - 1, start=slot) as later:
                kept[later] = kept[later + 1]
            kept[KEPT_BLOCKS - 1] = 0
            code.give(block)
    with code.when(size >= 2 * _HUGE_PAGE_BYTES):
        whole_pages, use_huge_pages = round_up(size, _HUGE_PAGE_BYTES), 14
        block = code.call("aligned_alloc", _HUGE_PAGE_BYTES, whole_pages)
        with code.when(block.differs(0)):
            code.call("madvise", block, whole_pages, use_huge_pages)
        code.give(block)
    code.give(code.call("aligned_alloc", 64, round_up(size, 64)))


def _free(code: Function) -> None:
    _, block, size = code.arguments
    with code.when((size < _SMALLEST_KEPT_BYTES) | (size > KEPT_BYTES) | (block % 64).differs(0)):
        code.call("free", block)
        code.give()
    kept, total = _kept(code), code.counter()
    code.call("free", kept[KEPT_BLOCKS - 1])
    for slot in reversed(range(KEPT_BLOCKS)):
        kept[slot] = kept[slot - 1] if slot else block
    with code.loop(KEPT_BLOCKS) as older:
        total.set(total.get() + _capacity(code, kept[older]))
        with code.when(total.get() > KEPT_BYTES):
            code.call("free", kept[older])
            kept[older] = 0
