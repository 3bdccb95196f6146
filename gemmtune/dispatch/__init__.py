"""From arrays to the kernel that suits them. Nothing here tunes, writes a record or imports a heavy library.

`api` and `plans` hand a call to one of the `adapters` (`numpy`, `cupy`), which remembers a route for it.
`arrays` finds the route, from the call's `signature` and `layout`. The kernel on a direct route is a
`choice` among the records on the `shelf`, and `kernels` keeps it loaded.
"""

from gemmtune.dispatch.api import matmul, reload, set_num_threads
from gemmtune.dispatch.choice import Choice, explain
from gemmtune.dispatch.layout import result_shape
from gemmtune.dispatch.plans import Plan, plan

__all__ = ["Choice", "Plan", "explain", "matmul", "plan", "reload", "result_shape", "set_num_threads"]
