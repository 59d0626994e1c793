"""A search over any settings, with ASHA or Optuna. Takes the overrides of `avforensics study search`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "search", *sys.argv[1:]])
