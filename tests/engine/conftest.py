"""Running the product as a user would, while watching every process that it starts."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

PATIENCE_S = 600


class Command:
    def __init__(self, words, env, log):
        self.log, self.family = log, set()
        with log.open("w") as file:
            self.process = psutil.Popen(words, env=env, stdout=file, stderr=file, start_new_session=True)

    @property
    def output(self):
        return self.log.read_text()

    def has_ended(self):
        return self.process.poll() is not None

    def count_family(self):
        with suppress(psutil.Error):
            self.family |= {self.process, *self.process.children(recursive=True)}

    def alive(self):
        found = []
        for process in self.family:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def titles(self):
        found = []
        for process in self.alive():
            with suppress(psutil.Error):
                found.append(" ".join(process.cmdline()))
        return "\n".join(found)

    def until(self, condition, period_s=0.3):
        """Watch the command until the condition holds, which must be before it ends."""
        deadline, counted_at = time.monotonic() + PATIENCE_S, 0.0
        while True:
            has_ended = self.has_ended()
            if time.monotonic() > counted_at + 0.3:
                self.count_family()
                counted_at = time.monotonic()
            if condition():
                return
            assert not has_ended and time.monotonic() < deadline, self.output
            time.sleep(period_s)

    def finish(self, code=0):
        self.until(self.has_ended, 1)
        assert self.process.wait() == code, self.output
        return self.output

    def leftovers(self):
        """Those of its processes that do not follow it within moments."""
        psutil.wait_procs(self.alive(), timeout=15)
        return self.titles()

    def kill(self):
        self.count_family()
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def ray_tmpdir():
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")  # short, for its sockets' names
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


@pytest.fixture
def launch(tmp_path, home, ray_tmpdir):
    """Start `avforensics ...` or `ray ...` with an empty home, and none of our own settings for Ray."""
    commands = []

    def start(program, *arguments, **variables):
        env = {k: v for k, v in os.environ.items() if not k.lower().startswith(("ray_", "xdg_", "no_proxy"))}
        env |= {"HOME": str(home), "RAY_TMPDIR": ray_tmpdir, **variables}
        env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
        words = [shutil.which(program, path=env["PATH"]), *map(str, arguments)]
        commands.append(Command(words, env, tmp_path / f"command-{len(commands)}.log"))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()


@pytest.fixture
def clips_folder(make_lab):
    """The tiny generated clips, as a LAV-DF folder."""
    return make_lab().settings.data.generate()


@pytest.fixture
def overrides(tiny, clips_folder, tmp_path):
    """The tiny models and clips, with a cache of the test's own."""
    models = [override for override in tiny if override.startswith("profile")]
    return [
        "method=gem_tfl",
        *models,
        "data=lavdf",
        "profile=cpu",
        "faces=find",
        f"data.root={clips_folder}",
        f"cache={tmp_path}/cache",
        f"output={tmp_path}/out",
    ]
