"""Finding five forged frames. Takes the overrides of `avforensics study localize_frames`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "localize_frames", *sys.argv[1:]])
