"""An autotuner for batched matrix multiplication."""
