import io
import re
from pathlib import Path

import pytest

from gemmtune.errors import GemmtuneWarning
from gemmtune.geometry import Level
from gemmtune.problem import ANY, Epilogue, Problem, Span
from gemmtune.shapes import Shape, ShapeError, read_shapes, sources, write_shapes

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "name,batch,m,n,k,dtype,transpose_b,calls\nqk,6,1024,96,32,float16,true,4\npv,?,1,80,1..512,,,\n"
SHAPES = [
    Shape(Problem(batch=6, m=1024, n=96, k=32, dtype="float16", transpose_b=True), "qk", 4),
    Shape(Problem(batch=ANY, m=1, n=80, k=Span(1, 512)), "pv"),
]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "upper case": CLEAN.upper().replace("QK", "qk").replace("PV", "pv"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.split()),
    "comments": '# m,n,k,"open\n' + CLEAN.replace("\n", '\n  # a note\n"# one, two",,\n'),
    "trailing comments": CLEAN.replace(",4\n", ",4  # layers, that is\n").replace(",,,\n", ",,,,# none\n"),
    "title": 'Shapes; "March, 2031\nm is rows\n\n' + CLEAN,
    "column order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.split()),
    "heading spelling": CLEAN.replace("transpose_b", "Transpose B"),
    "short rows": CLEAN.replace(",,,\n", "\n"),
    "floats": CLEAN.replace("96", "96.0").replace("1024", "1.024E+03").replace("true", "1.0"),
    "decimal commas": CLEAN.replace(",", ";").replace("96", "96,00"),
    "thousands": CLEAN.replace("1024", '"1,024"'),
    "repeated header": CLEAN.replace("pv,", CLEAN.split()[0] + "\npv,"),
    **{alias: CLEAN.replace("float16", alias) for alias in ("fp16", "F16", "half", "torch.float16")},
    **{flag: CLEAN.replace("true", flag) for flag in ("yes", "1", "TRUE")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, form):
    assert read(FORMS[form]) == SHAPES


def test_only_m_n_and_k_are_required(read):
    assert read("k,m,n\n4,2,3") == [Shape(Problem(m=2, n=3, k=4))]


def test_epilogue_and_layout_columns(read):
    [shape] = read(
        "m,n,k,dtype,alpha,beta,bias,activation,lda,levels\n"
        "16,16,8,bf16,0.125,0,float32,GELU,32,2:512/512/1024 4:8/128/256\n"
    )
    assert shape.problem == Problem(
        batch=8,
        m=16,
        n=16,
        k=8,
        dtype="bfloat16",
        epilogue=Epilogue(alpha=True, bias="float32", activation="gelu"),
        lda=32,
        levels=(Level(2, 512, 512, 1024), Level(4, 8, 128, 256)),
    )


def test_a_repeated_shape_merges_however_its_layout_is_spelled(read):
    text = (
        "name,batch,m,n,k,calls,lda,levels\n,4,2,3,5,1\nfirst,4,2,3,5,10,5\nsecond,,2,3,5..5,100,,4:10/15/6"
    )
    assert read(text) == [Shape(Problem(batch=4, m=2, n=3, k=5), "first", 111)]


def test_unknown_columns_are_named_in_one_warning(read):
    with pytest.warns(GemmtuneWarning, match="'model', 'notes'") as caught:
        assert read("model,m,n,k,notes\nx,1,2,3,y\nz,1,2,3,w") == [Shape(Problem(m=1, n=2, k=3), calls=2)]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("heading", "meant"),
    [("transpose-bb", "transpose_b"), ("transA", "transpose_a"), ("batch_size", "batch"), ("dtpye", "dtype")],
)
def test_a_near_miss_is_refused(read, heading, meant):
    with pytest.raises(ShapeError, match=f"line 1: column '{heading}' is not known; did you mean {meant}"):
        read(f"m,n,k,{heading}\n1,2,3,1")


def test_every_bad_cell_is_reported_with_its_place(read):
    with pytest.raises(ShapeError) as caught:
        read('Title\nname,m,n,k,dtype\n"two\nlines",0,2,x,\n\nfine,1,2,3\nlast,1,,9..3,f8\n')
    assert [fault.split(": ")[:2] for fault in caught.value.faults] == [
        ["shapes.csv, line 3", "column m"],
        ["shapes.csv, line 3", "column k"],
        ["shapes.csv, line 7", "column n"],
        ["shapes.csv, line 7", "column k"],
        ["shapes.csv, line 7", "column dtype"],
    ]


@pytest.mark.parametrize(
    ("column", "cell", "reason"),
    [
        ("batch", "2.5", "not a whole number"),
        ("batch", "1.000", "decimals or thousands"),
        ("batch", "-4", "at least 1"),
        ("batch", "1e400", "limit"),
        ("batch", "1-8", "LO..HI"),
        ("batch", "nan", "not a number"),
        ("batch", "#REF!", "not a number"),
        ("transpose_a", "maybe", "neither true nor false"),
        ("broadcast", "both", "must be a, b"),
        ("dtype", "int32", "no kernel multiplies"),
        ("out_dtype", "float64", "gives float32"),
        ("bias", "int8", "takes no int8 bias"),
        ("alpha", "0", "discard the product"),
        ("ldc", "2", "overlap"),
        ("levels", "4:1/1/0", "overlap"),
        ("levels", "4x1x1", "EXTENT"),
        ("name", "\x1b[2J", "control character"),
    ],
)
def test_a_bad_cell_names_its_column_and_the_reason(read, column, cell, reason):
    with pytest.raises(ShapeError, match=f"line 2: column {column}: .*{reason}"):
        read(f"{column},m,n,k\n{cell},2,3,4")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("m,n,k\n", "holds no shapes"),
        ("1,2,3\n", "no header names"),
        ("batch,m,n\n1,2,3", "line 1: the header has no column k"),
        ("m,n,k,M\n1,2,3,4", "column m appears twice"),
        ("m,n,k\n1,024,2,3", "line 2: column 4: '3' lies beyond"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,lost\n', "line 2: column name: an open quotation mark"),
        ("m,n,k\n1,2,3".encode("utf-16"), "not UTF-8"),
        ("m,n,k,name\n1,2,3,é".encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_a_bad_file_gets_a_clear_message(read, content, message):
    with pytest.raises(ShapeError, match=message):
        read(content)


def test_input_past_a_limit_is_refused(read, tmp_path):
    with pytest.raises(ShapeError, match="limit of 200,000 rows"):
        read("m,n,k\n" + "1,2,3\n" * (sources.MAX_ROWS + 1))
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(sources.MAX_FILE_BYTES + 1)
    with pytest.raises(ShapeError, match="limit of 128 MiB"):
        read_shapes(tmp_path / "huge.csv")
    with pytest.raises(ShapeError, match="limit of 200,000 shapes"):
        read_shapes(iter(lambda: "1x2x3", None))


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "# a", "'=1"])
def test_a_name_stays_text_in_a_spreadsheet_and_reads_back(read, name):
    shapes, stream = [Shape(Problem(m=1, n=2, k=3), name)], io.StringIO()
    write_shapes(shapes, stream)
    assert stream.getvalue().splitlines()[1].startswith(f"'{name},")
    assert read(stream.getvalue()) == shapes


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("configs/*.csv")), ids=lambda p: p.name
)
def test_the_shipped_lists_read_without_warning_or_repeats(path):
    rows = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    assert len(read_shapes(path)) == len(rows) - 1


def test_the_manuals_lists_are_valid(read):
    manual = (Path(__file__).parents[2] / "docs/shapes.md").read_text(encoding="utf-8")
    assert [len(read(block)) for block in re.findall(r"```csv\n(.*?)```", manual, re.DOTALL)] == [2, 1]


def test_a_row_of_totals_is_no_shape(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("name,m,n,k\nsum,2,3,4\nb,5,6,7\n")
    assert len(read_shapes(path)) == 2
    path.write_text(path.read_text() + "Total,7,9,11\n")
    with pytest.raises(ShapeError, match="line 4: this row adds up"):
        read_shapes(path)
