import json

import numpy as np
import pytest

from gemmtune.errors import GemmtuneWarning
from gemmtune.problem import ANY, Epilogue, Problem, Span
from gemmtune.shapes import Shape, ShapeError, read_shapes

pytestmark = pytest.mark.filterwarnings("error")


def problems(shapes):
    return [shape.problem for shape in shapes]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("6x10x20x30", Problem(batch=6, m=10, n=20, k=30)),
        ("10X20×30", Problem(m=10, n=20, k=30)),
        ("?x1x1..99x8", Problem(batch=ANY, m=1, n=Span(1, 99), k=8)),
        ("2x3x4:bf16,transpose_b", Problem(m=2, n=3, k=4, dtype="bfloat16", transpose_b=True)),
        (
            "2x3x4:lda=9,bias,relu",
            Problem(m=2, n=3, k=4, lda=9, epilogue=Epilogue(False, False, "float32", "relu")),
        ),
        ("2x3x4 int8->float32", Problem(m=2, n=3, k=4, dtype="int8", out_dtype="float32")),
    ],
)
def test_inline_shapes(text, problem):
    assert read_shapes(text) == [Shape(problem)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("12x128", "BATCHxMxNxK"),
        ("1x2x3x", "BATCHxMxNxK"),
        ("1x0x3", "column n: '0' must be at least 1"),
        ("1x2x3:f32,transposed", "'transposed' is no column's name"),
        ("1x2x3:ld=4", "'ld' is not a column"),
        ("missing.csv", "neither a file nor an inline shape"),
        (".", "directory"),
    ],
)
def test_a_bad_argument_gets_a_clear_message(text, message):
    with pytest.raises(ShapeError, match=message):
        read_shapes(text)


def test_defaults_fill_only_what_is_not_given():
    shapes = read_shapes(["1x2x3", "1x2x3:f64", {"m": 4, "n": 5, "k": 6, "dtype": ""}], {"dtype": "bf16"})
    assert [problem.dtype for problem in problems(shapes)] == ["bfloat16", "float64", "bfloat16"]


def test_dicts_take_python_values():
    row = {
        "M": np.int64(2),
        "n": 3.0,
        "k": Span(1, 9),
        "dtype": np.float64,
        "transpose_a": np.True_,
        "lda": np.nan,
    }
    assert problems(read_shapes([row])) == [
        Problem(m=2, n=3, k=Span(1, 9), dtype="float64", transpose_a=True)
    ]


def test_dicts_are_checked_as_files_are():
    with pytest.raises(ValueError, match=r"shapes\[1\]: column m: 'True'"):
        read_shapes([{"m": 1, "n": 2, "k": 3}, {"m": True, "n": 2, "k": 3}])
    with pytest.raises(ValueError, match="did you mean transpose_b"):
        read_shapes({"m": 1, "n": 2, "k": 3, "transpose_bb": True})
    with pytest.raises(TypeError, match="not int"):
        read_shapes([7])


def test_the_faults_of_all_sources_come_together():
    with pytest.raises(ShapeError) as caught:
        read_shapes(["missing.csv", "1x2x3", "0x1x1"])
    assert len(caught.value.faults) == 2


def test_tunableop_operands_are_swapped(read):
    text = (
        "Validator,PT_VERSION,2.9.0\n"
        "GemmStridedBatchedTunableOp_float_TN,tn_70_30_50_B_9_ld_50_50_70\n"
        "GemmTunableOp_BFloat16_NT,nt_7_3_5_ld_8_4_16,Default,0.011\n"
        "GemmAndBiasTunableOp_Half_TN,tn_7_3_5\n"
        "GemmTunableOp_tf32_NN,nn_7_3_5_ld_7_5_7,Gemm_Hipblaslt_1,0.2,{ function: matmul, M: 7 }\n"
        "GemmTunableOp_c10::complex<double>_NN,nn_7_3_5\n"
    )
    small = {"m": 3, "n": 7, "k": 5}
    assert problems(read(text)) == [
        Problem(batch=9, m=30, n=70, k=50, transpose_b=True),
        Problem(**small, dtype="bfloat16", transpose_a=True, ldb=8, lda=4, ldc=16),
        Problem(**small, dtype="float16", transpose_b=True, epilogue=Epilogue(bias="float16")),
        Problem(**small, allow_tf32=True),
        Problem(**small, dtype="complex128"),
    ]


def test_unusable_tunableop_lines_are_counted(read):
    scaled = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_16_16_16_ld_16_16_16_rw_0\n"
    with pytest.warns(GemmtuneWarning, match="skipped 2 lines .* 2 of 'ScaledGemm"):
        assert len(read(scaled * 2 + "GemmTunableOp_double_NN,nn_1_2_3\n")) == 1


def test_a_cut_off_tunableop_line_is_a_fault(read):
    with pytest.raises(ShapeError, match="line 2: column 2: 'tn_7_3_5_B_9_ld_5'"):
        read("Validator,PT_VERSION,2.9.0\nGemmStridedBatchedTunableOp_float_TN,tn_7_3_5_B_9_ld_5")


def autotvm(a, b, *rest, task="batch_matmul.x86", dtype="float32"):
    arguments = [["TENSOR", a, dtype], ["TENSOR", b, dtype], *rest]
    return json.dumps({"input": ["llvm", task, arguments, {}], "result": [[0.1], 0, 1, 2]}) + "\n"


def test_autotvm_transposes_b_unless_told_otherwise(read):
    text = (
        autotvm([4, 3, 5], [4, 7, 5]) * 2
        + autotvm([1, 3, 5], [4, 7, 5])
        + autotvm([4, 3, 5], [1, 7, 5], None, "int32", dtype="int8")
        + autotvm([4, 5, 3], [4, 5, 7], [4, 3, 7], "float32", 1, 0, dtype="float16")
    )
    sizes = {"batch": 4, "m": 3, "n": 7, "k": 5}
    assert problems(read(text)) == [
        Problem(**sizes, transpose_b=True),
        Problem(**sizes, transpose_b=True, broadcast="a"),
        Problem(**sizes, transpose_b=True, broadcast="b", dtype="int8"),
        Problem(**sizes, transpose_a=True, dtype="float16", out_dtype="float32"),
    ]


def test_a_logs_trials_are_not_calls(read):
    assert [shape.calls for shape in read(autotvm([4, 3, 5], [4, 7, 5]) * 3)] == [1]


def test_other_autotvm_tasks_are_counted(read):
    with pytest.warns(GemmtuneWarning, match="skipped 1 line .*conv2d"):
        assert len(read(autotvm([1], [1], task="conv2d_nchw.cuda") + autotvm([4, 3, 5], [4, 7, 5]))) == 1


def test_bad_autotvm_lines_are_faults(read):
    with pytest.raises(ShapeError, match=r"line 1: .*do not multiply\n.*line 2: not one JSON object"):
        read(autotvm([4, 3, 5], [4, 5, 7]) + '{"input": ' + "[" * 100_000)
