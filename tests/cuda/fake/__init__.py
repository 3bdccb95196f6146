"""A stand-in for CuPy, the driver and cuBLAS, with the emulator behind it.

With this folder on the path, a worker process that imports `cupy` gets the stand-in too.
"""
