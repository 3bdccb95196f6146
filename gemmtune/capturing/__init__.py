"""`gemmtune.capture`: the products that a program makes, as a shape list.

A `recording` counts them, `ranges` joins the sizes that keep changing, and `file` merges them into the list.
"""

from gemmtune.capturing.recording import Capture, capture, capture_until_exit

__all__ = ["Capture", "capture", "capture_until_exit"]
