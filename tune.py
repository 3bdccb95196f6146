"""`python tune.py SHAPES...` is `gemmtune tune SHAPES...`."""

import sys

from gemmtune.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
