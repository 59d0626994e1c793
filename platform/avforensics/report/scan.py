"""A scan's files: `scan.json`, subtitles, and a page with the video above a timeline."""

import io
import os

import numpy as np
from numpy.typing import NDArray

from avforensics import storage
from avforensics.errors import InputError
from avforensics.report.page import Page, data_uri
from avforensics.scanning.result import Scan, clock
from avforensics.timeline import to_seconds

RESULT, SUBTITLES, REPORT, PREVIEW = "scan.json", "segments.vtt", "report.html", "report.preview.mp4"
MAX_EMBEDDED_BYTES = 16 << 20  # a larger preview lies beside the page
MAX_COLUMNS = 16_000
GENERATED = "This model was trained on generated clips, and says nothing about real deepfakes."


def check_output(folder: str, video: str) -> None:
    storage.require_folder(folder)
    ours = [storage.join(folder, name) for name in (RESULT, SUBTITLES, REPORT, PREVIEW)]
    if os.path.realpath(video) in map(os.path.realpath, ours):
        raise InputError(f"the report would overwrite {video}; choose another output")
    if storage.exists(ours[2]) and not storage.exists(ours[0]):
        raise InputError(f"{folder} holds a {REPORT} that is not a scan's; choose another output")


def write(scan: Scan, preview: bytes, folder: str) -> None:
    storage.write_bytes(storage.join(folder, RESULT), scan.to_json().encode())
    storage.write_bytes(storage.join(folder, SUBTITLES), scan.to_vtt().encode())
    if len(preview) <= MAX_EMBEDDED_BYTES:
        source = data_uri("video/mp4", preview)
        storage.remove(storage.join(folder, PREVIEW))
    else:
        source = PREVIEW
        storage.write_bytes(storage.join(folder, PREVIEW), preview)
    Page(scan.file).write(
        storage.join(folder, REPORT),
        "scan.html",
        scan=scan,
        source=source,
        clock=clock,
        outline=_outline(scan.frame_scores),
        heat_map=None if scan.delays is None else _heat_map(scan.delays),
        max_delay_s=None if scan.delays is None else float(to_seconds(scan.delays.shape[1] // 2)),
        generated=GENERATED,
    )


def _columns(n_frames: int) -> NDArray[np.int64]:
    return np.arange(0, n_frames, -(-n_frames // MAX_COLUMNS))


def _outline(frame_scores: NDArray[np.float32]) -> str:
    """An SVG path over frames and percent. A column shows its highest frame, so that no edit is lost."""
    starts = _columns(len(frame_scores))
    heights = np.rint(100 - 100 * np.maximum.reduceat(np.nan_to_num(frame_scores), starts)).astype(int)
    changes = np.diff(heights, prepend=100) != 0
    steps = "".join(f"H{x}V{y}" for x, y in zip(starts[changes], heights[changes], strict=True))
    return f"M0 100{steps}H{len(frame_scores)}V100Z"


def _heat_map(delays: NDArray[np.float16]) -> str:
    from matplotlib import image

    starts = _columns(len(delays))
    means = np.add.reduceat(delays, starts, dtype=np.float32) / np.diff(starts, append=len(delays))[:, None]
    file = io.BytesIO()
    image.imsave(file, np.sqrt(means.T), 0, 1, "Blues", "png", "lower")
    return data_uri("image/png", file.getvalue())
