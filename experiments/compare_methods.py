"""All methods on one split. Takes the overrides of `avforensics study compare_methods`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "compare_methods", *sys.argv[1:]])
