"""The anomaly detector's feature sets. Takes the overrides of `avforensics study ablate_features`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "ablate_features", *sys.argv[1:]])
