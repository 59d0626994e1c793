"""`avforensics scan`."""

import argparse
from importlib import import_module
from pathlib import PurePath

from avforensics import storage
from avforensics.console import progress, say
from avforensics.report.scan import GENERATED, REPORT
from avforensics.scanning.result import clock
from avforensics.scanning.scanner import check, scan
from avforensics.startup import importing

MAX_LINES = 10


def run(args: argparse.Namespace) -> None:
    output = args.output or storage.join("outputs", "scans", PurePath(args.video).name)
    check(args.video, args.model, output, args.false_alarms)
    with importing():
        import_module("avforensics.scanning.passes")
    with progress("Scanning", 1) as update:
        result = scan(
            args.video,
            args.model,
            output,
            false_alarms=args.false_alarms,
            face_model=args.face_model,
            progress=lambda share: update(share, ""),
        )
    lines = [
        f"{clock(f.start_s)} to {clock(f.end_s)}  {f.label} ({f.confidence:.2f})" for f in result.findings
    ]
    lines += [f"{clock(s.start_s)} to {clock(s.end_s)}  Not judged: {s.detail}" for s in result.not_judged]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"and {len(lines) - MAX_LINES:,} more"]
    for line in [result.summary(), *(f"  {line}" for line in lines)]:
        say(line, stderr=False)
    if result.model.generated_data:
        say(GENERATED)
    say(f"Report: {storage.join(output, REPORT)}")
