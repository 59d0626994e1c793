import os
import sys

# `python -m` puts the current folder on the path, where a received run's file could pass for a library.
if not sys.flags.safe_path and sys.path[:1] == [os.getcwd()]:
    del sys.path[0]

from avforensics.cli import main

main()
