"""Transfer to new kinds of edit. Takes the overrides of `avforensics study unseen_edits`."""

import sys

from avforensics.cli import main

if __name__ == "__main__":
    main(["study", "unseen_edits", *sys.argv[1:]])
