"""CUDA kernel families. Each is a `.cu` file, beside a module that sets its constants."""
