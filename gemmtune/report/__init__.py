"""One page of plots about the records, which needs no network."""

from importlib.util import find_spec

from gemmtune.errors import GemmtuneError

if find_spec("plotly") is None:
    raise GemmtuneError("the report needs plotly: pip install 'gemmtune[report]'")

from gemmtune.report.page import render
from gemmtune.report.searches import Search, read_searches

__all__ = ["Search", "read_searches", "render"]
