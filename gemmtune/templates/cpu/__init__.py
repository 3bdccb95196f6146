"""CPU kernel families, one to a module. What they share is in `parts`."""
