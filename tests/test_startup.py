import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, subprocess
from avforensics.startup import forking

signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
try:
    with forking():
        subprocess.run(["true"], preexec_fn=int)  # as Ray starts its processes
        print("started")
        {more}
except KeyboardInterrupt:
    print("interrupted", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.parametrize("more", ["", "signal.raise_signal(signal.SIGINT); print('a second one was held')"])
def test_ctrl_c_in_a_fork_handler_is_not_lost(more):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(more=more)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\ninterrupted True\n", "")
