"""GEM-TFL's δ and β on Ray Tune. Takes the overrides of `avforensics study sweep_ema`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "sweep_ema", *sys.argv[1:]])
