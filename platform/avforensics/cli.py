"""The `avforensics` command. Nothing heavy is imported until the arguments are known to be good."""

import argparse
import difflib
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from avforensics import __version__
from avforensics.errors import InputError, printable
from avforensics.startup import importing

OVERRIDES = "settings as key=value, such as data=lavdf data.root=DIR profile=cpu output=DIR"
FACE_MODEL = "a YuNet ONNX file, or builtin"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if wrong := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            close = difflib.get_close_matches(wrong[1], wrong[2].replace("'", "").split(", "), 1)
            message = f"no such choice {wrong[1]!r}; did you mean {close[0]!r}?" if close else message
        raise InputError(message)

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: None = None) -> tuple:  # type: ignore[override]
        known = list(self._option_string_actions)
        for word in args or ():
            name = word.partition("=")[0]
            if name.startswith("--") and name != "--" and name not in known and self._subparsers is None:
                close = difflib.get_close_matches(name, known, 1)
                self.error(f"no option {name}" + (f"; did you mean {close[0]}?" if close else ""))
        return super().parse_known_args(args, namespace)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="avforensics", description="Find which seconds of a talking-head video were forged.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def takes_overrides(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("overrides", nargs="*", metavar="OVERRIDE", help=OVERRIDES)
        sub.add_argument("--show", action="store_true", help="print all settings and stop")

    sub = command("scan", "check one ordinary video, and write a report")
    sub.add_argument("video", metavar="VIDEO")
    sub.add_argument("--model", required=True, metavar="RUN")
    sub.add_argument("--output", metavar="DIR", help="default: outputs/scans/ and the video's name")
    sub.add_argument("--false-alarms", type=float, default=0.05, metavar="RATE", help="a video; default 0.05")
    sub.add_argument("--face-model", metavar="FILE", help=FACE_MODEL)

    takes_overrides(command("train", "train a method and save it as a run"))

    sub = command("predict", "score videos with a run, and write a challenge submission")
    sub.add_argument("run", metavar="RUN")
    sub.add_argument("paths", nargs="+", metavar="PATH", help="videos, or folders of them")
    sub.add_argument("--output", required=True, metavar="DIR")
    sub.add_argument(
        "--list", metavar="FILE", help="score exactly these names, one a line, within the folder"
    )
    sub.add_argument("--faces", choices=["fixed", "find", "track", "align"], help="default: as in training")
    sub.add_argument("--address", help="a Ray cluster to use")

    sub = command("evaluate", "score predictions against a data set's metadata")
    sub.add_argument("prediction", metavar="PREDICTION.json")
    sub.add_argument("metadata", metavar="METADATA")
    sub.add_argument(
        "--protocol", choices=["weak", "lavdf", "av-deepfake1m"], help="default: weak, or a run's own"
    )
    sub.add_argument("--split", metavar="NAME")
    sub.add_argument("--bootstrap", type=int, default=0, metavar="N", help="95%% intervals from N resamples")
    sub.add_argument("--json", action="store_true")

    sub = command("study", "run a sweep or an ablation, and write its report")
    studies = os.listdir(os.path.join(os.path.dirname(__file__), "conf", "study"))
    sub.add_argument("name", choices=sorted(name.removesuffix(".yaml") for name in studies))
    takes_overrides(sub)

    takes_overrides(command("prepare", "decode a data set and store its features"))
    takes_overrides(command("download", "fetch the models that some settings need, for an offline machine"))
    takes_overrides(command("audit", "look for faults and shortcuts in a data set"))

    sub = command("forge", "turn real face crops into a labelled benchmark")
    sub.add_argument("real_dir", metavar="REAL_DIR")
    sub.add_argument("out_dir", metavar="OUT_DIR")
    but = {"operations": "", "modalities": "", "audio-methods": " but piper", "video-methods": " but vae"}
    for name, neural in but.items():
        sub.add_argument(
            f"--{name}", type=lambda text: text.split(","), metavar="A,B", help=f"default: all{neural}"
        )
    sub.add_argument("--min-s", type=float, help="the shortest edit")
    sub.add_argument("--max-s", type=float, help="the longest edit")
    sub.add_argument("--max-edits", type=int, help="a clip")
    sub.add_argument(
        "--faces",
        choices=["fixed", "track", "align"],
        default="fixed",
        help="the last two crop whole pictures",
    )
    sub.add_argument("--face-model", metavar="FILE", help=FACE_MODEL)
    sub.add_argument("--vae", metavar="NAME", help="the vae recipe's autoencoder: a hub name or a folder")
    sub.add_argument("--voice", metavar="NAME", help="the piper recipe's voice: its name or its ONNX file")
    sub.add_argument("--seed", type=int, default=0)
    sub.add_argument("--address", help="a Ray cluster to use")
    return top


def _implied(args: argparse.Namespace) -> list[str]:
    """The overrides that a command adds before the user's."""
    if args.command == "study":
        return [f"study={args.name}"]
    given = dict(override.partition("=")[::2] for override in args.overrides)
    if args.command == "download":  # it is for real data unless told otherwise, and reads none
        return ["data=folder"] * ("data" not in given) + ["++data.root=."] * ("data.root" not in given)
    return []


def _run(args: argparse.Namespace) -> None:
    if "overrides" in args:
        from omegaconf import OmegaConf

        from avforensics.config import compose

        args.config = compose(_implied(args) + args.overrides)
        if args.show:
            print(
                OmegaConf.to_yaml(
                    {k: v for k, v in args.config.items() if k not in ("profile", "overrides")}
                ),
                end="",
            )
            return
        from avforensics.corpus import Corpus

        if args.command != "download":  # the data may lie on another machine
            Corpus.of(args.config)  # most mistakes show here, before torch is loaded
    with importing():
        command = importlib.import_module(f"avforensics.commands.{args.command}")
    command.run(args)


def main(argv: Sequence[str] | None = None) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    args = argparse.Namespace(command=None)
    try:
        _run(args := parser().parse_args(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (InputError, OSError) as error:
        print(f"avforensics: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        resuming = "; the same command goes on from here" * (args.command in ("train", "study", "prepare"))
        print(f"avforensics: interrupted{resuming}", file=sys.stderr, flush=True)
        os._exit(128 + signal.SIGINT)  # Ray is down by now, and a thread may still wait for it
