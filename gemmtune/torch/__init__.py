"""PyTorch: tensors in `gemmtune.matmul`, and `accelerate()` for programs that call torch's own products.

`adapter` takes `gemmtune.matmul`'s calls. Plain ones follow one of the `routes`, which the native `entry`
remembers, and the rest go through the registered `operator`. `hooks` takes torch's own calls, and hands
them to a `contest` for `accelerate()` or `describe`s them for a capture.
"""

from gemmtune.torch import operator
from gemmtune.torch.hooks import accelerate

__all__ = ["accelerate", "operator"]
