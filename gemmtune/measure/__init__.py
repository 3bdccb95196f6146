"""Checks a candidate, times it, and survives it.

`rig` is the tuner's side. It drives `worker` processes, in one of which a `bench` holds the operands.
"""
