"""Corruptions by level. Takes the overrides of `avforensics study sweep_robustness`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "sweep_robustness", *sys.argv[1:]])
