import pytest

from gemmtune.cli.terminal import duration, printable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune", "Missing argument"),
        ("tune absent.csv", "neither a file nor an inline shape"),
        ("tune 4x0x4", "column n"),
        ("tune 4x4x4 --seconds nan", "not a positive number"),
        ("tune 4x4x4 --trials 0", "--trials"),
        ("tune 4x4x4 --dtype float8", "is not a type"),
        ("tune 4x4x4 --device tpu", "--device"),
        ("tune 4x4x4 --device cuda --threads 2", "threads is for the CPU"),
        ("tune 4x4x4 --db notes.txt", "not a database"),
        ("best --m many", "filter m"),
        ("best --format xml", "--format"),
        ("best --db absent.db", "does not exist"),
        ("trials --format csv --db notes.txt", "not a database"),
        ("merge absent.db", "does not exist"),
        ("report -o absent/page.html", "does not exist"),
        ("report -o .", "directory"),
        ("bench 4x4x4 --chart notes.txt", "not overwritten"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(run, tmp_path, arguments, message):
    (tmp_path / "notes.txt").write_text("precious")
    status, out, err = run(*arguments.split())
    assert status != 0 and out == ""
    assert err.startswith("gemmtune: error: ") and message in err and err.count("\n") == 1
    assert (tmp_path / "notes.txt").read_text() == "precious"


@pytest.mark.parametrize(
    "arguments", ["best --db", "best", "best --m", "tune", "report -o", "merge", "tune 1x1x1 --seed"]
)
@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hunter2" * 20])
def test_a_password_is_not_printed_wherever_the_url_is_put(run, arguments, password):
    status, out, err = run(*arguments.split(), f"mysql://user:{password}@localhost/records")
    assert status != 0 and "ter2" not in out + err


def test_a_warning_is_one_plain_line(run, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,threads\n4,4,0,2")
    assert run("tune", "shapes.csv").err.startswith(
        "gemmtune: warning: shapes.csv: ignoring unknown columns: 'threads'\n"
    )


def test_control_codes_do_not_reach_the_terminal():
    assert printable("é\x1b[2J\n\x9b") == r"é\x1b[2J\n\x9b"


def test_durations_have_three_digits_and_a_unit():
    assert list(map(duration, (2.5, 0.01234, 456.7e-6, 3e-8, None))) == [
        "2.50 s",
        "12.3 ms",
        "457 us",
        "30.0 ns",
        "-",
    ]
