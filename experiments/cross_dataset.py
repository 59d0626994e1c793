"""Train on one data set, test on others. Takes the overrides of `avforensics study cross_dataset`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "cross_dataset", *sys.argv[1:]])
