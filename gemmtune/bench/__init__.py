"""`gemmtune.matmul` beside the installed libraries, as a program would call each."""
