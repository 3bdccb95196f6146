"""Whatever goes in, shapes or a `ShapeError` come out; and whatever is written reads back."""

import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmtune import dtypes
from gemmtune.shapes import COLUMNS, ShapeError, from_row, read_shapes, to_row, write_shapes

pytestmark = pytest.mark.filterwarnings("ignore::gemmtune.errors.GemmtuneWarning")
fuzz = settings(
    max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)

WORDS = [
    "",
    "0",
    "1",
    "7",
    "-3",
    "?",
    "2..9",
    "1e99",
    "9" * 5000,
    "true",
    "a",
    "relu",
    "2:9/0/99",
    '"',
    "#",
    "٣",
]
cells = st.sampled_from([*WORDS, *dtypes.ITEMSIZE]) | st.text(max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | cells, lambda inner: st.lists(inner, max_size=4)
)
SAMPLES = [
    b"name,batch,m,n,k,dtype,levels\nx,8,2,3,1..9,bf16,2:0/1/99 4:5/5/6\n",
    b"Validator,PT_VERSION,2.9.0\nGemmStridedBatchedTunableOp_float_TN,tn_7_3_5_B_9_ld_5_5_7,Default,0.1\n",
    b'{"input": ["llvm", "batch_matmul", [["TENSOR", [4,3,5], "int8"], ["TENSOR", [1,7,5], "int8"]], {}]}\n',
]


def reads_or_refuses(read, source):
    try:
        shapes = read(source)
    except ShapeError as error:
        assert error.faults and all(fault.isprintable() and len(fault) < 400 for fault in error.faults)
    else:
        assert shapes and all(from_row(to_row(shape)) == shape for shape in shapes)


@fuzz
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 110),
    st.integers(0, 8),
    st.binary(max_size=4) | cells.map(str.encode),
)
def test_damaged_files(read, sample, at, cut, patch):
    reads_or_refuses(read, sample[:at] + patch + sample[at + cut :])


@fuzz
@given(
    st.dictionaries(st.sampled_from(COLUMNS) | st.text(max_size=4), cells, max_size=4),
    st.sampled_from(",;\t"),
)
def test_tables(read, extra, delimiter):
    row = {"m": "2", "n": "3", "k": "4", **extra}
    reads_or_refuses(read, f"{delimiter.join(row)}\n{delimiter.join(row.values())}")


@fuzz
@given(st.dictionaries(st.sampled_from(COLUMNS) | st.integers(), values, max_size=3))
def test_dicts(extra):
    reads_or_refuses(read_shapes, {"m": 2, "n": 3, "k": 4, **extra})


@fuzz
@given(
    st.text("0123x?.-", max_size=12),
    st.lists(cells | st.sampled_from(COLUMNS), max_size=3),
    st.sampled_from(",="),
)
def test_inline_shapes(sizes, words, joint):
    reads_or_refuses(read_shapes, f"2x{sizes}:{joint.join(words)}")


@fuzz
@given(st.lists(st.integers(-1, 3) | values, min_size=3, max_size=3), st.lists(values, max_size=5))
def test_autotvm_arguments(read, sizes, rest):
    tensors = [["TENSOR", sizes, "float16"], ["TENSOR", [2, 2, 2], "float16"]]
    reads_or_refuses(read, json.dumps({"input": ["llvm", "batch_matmul", tensors + rest, {}]}))


@fuzz
@given(
    st.fixed_dictionaries(
        {size: st.sampled_from([1, 5, "?", "2..9"]) for size in ("m", "k")} | {"n": st.integers(1, 9)},
        optional={
            "name": st.text("='+-@# ,;\"mnké<", max_size=5),
            "dtype": st.sampled_from(["f32", "f16", "u8"]),
            "out_dtype": st.just("f32"),
            **dict.fromkeys(
                ("transpose_a", "transpose_b", "alpha", "beta", "bias", "allow_tf32"), st.booleans()
            ),
            "activation": st.just("relu"),
            "broadcast": st.sampled_from("ab"),
            **dict.fromkeys(("lda", "ldb"), st.integers(-9, 9)),
            "levels": st.sampled_from(["3:-7/0/90", "2:0/9/999/4 5:7/7/100"]),
            "calls": st.integers(1, 2**48),
        },
    ).filter(lambda row: not (row["m"] == "?" and "levels" in row))
)
def test_what_is_written_reads_back(read, row):
    shape, stream = from_row(row), io.StringIO()
    write_shapes([shape], stream)
    assert read(stream.getvalue()) == [shape]
