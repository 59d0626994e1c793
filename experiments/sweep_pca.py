"""The number of PCA projections, on Ray Tune. Takes the overrides of `avforensics study sweep_pca`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "sweep_pca", *sys.argv[1:]])
