"""The `gemmtune` command. Each subcommand imports what is heavy only when it runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from gemmtune.cli import benching, kernels, records, tuning
from gemmtune.cli.terminal import complain
from gemmtune.errors import GemmtuneError, GemmtuneWarning

INTERRUPTED = 130

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    tuning.tune,
    records.best,
    records.trials,
    kernels.show,
    kernels.check,
    benching.bench,
    records.report,
    records.merge,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """An autotuner for batched matrix multiplication."""
    if version:
        print(f"gemmtune {metadata.version('gemmtune')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(argv: Sequence[str] | None = None) -> None:
    """Runs one command. Raises `SystemExit` unless it succeeds."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # CSV must read back, whatever the locale
    with warnings.catch_warnings():
        warnings.simplefilter("default", GemmtuneWarning)
        warnings.showwarning = _show_warning
        status = _run(argv)
    if status:
        sys.exit(status)


def _run(argv: Sequence[str] | None) -> int:
    try:
        try:
            return typer.main.get_command(app).main(argv, "gemmtune", standalone_mode=False) or 0
        finally:
            _flush()
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        complain("error", error.format_message() + hint)
        return error.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        pass
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        complain("error", "out of memory")
    except GemmtuneError as error:
        complain("error", str(error))
    return 1


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again as it exits, and would print the failure there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    complain("warning", str(message).removeprefix("gemmtune: "))
