"""GEM-TFL's ablations. Takes the overrides of `avforensics study ablate_gem`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "ablate_gem", *sys.argv[1:]])
