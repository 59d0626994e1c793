"""The model's reading of each window, and what all the readings of a video come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from avforensics.calibration import Calibration
from avforensics.faces.disturbances import BLURRED, CALM, COVERED, FROZEN, JOLTED, RELIT
from avforensics.features.extract import extract
from avforensics.media.clip import Clip
from avforensics.run import Run
from avforensics.scanning import alarms, familiarity
from avforensics.scanning.plan import CONTEXT_FRAMES, Gap, Window
from avforensics.scanning.result import Finding, NotJudged, Segment
from avforensics.timeline import runs, to_seconds

# A segment is listed if the model is this sure of it, or surer than of half the real validation clips.
ALWAYS_LISTED = 0.05
NO_SPEECH = "nobody speaks"
DISTURBANCES = {
    FROZEN: "the whole face freezes",
    COVERED: "something reaches over the mouth, such as a hand or a caption",
    JOLTED: "the head or the camera jerks",
    BLURRED: "the picture loses its focus",
    RELIT: "the light changes, as in a fade or a flash",
}
NOTHING_TO_JUDGE = ("no_face", "no_speech")  # these do not count against a verdict of no evidence


@dataclass(frozen=True)
class Reading:
    """Of the frames `start` to `end`: those that the window answers for, less dead silence at its ends."""

    window: Window
    start: int
    end: int
    traits: familiarity.Traits
    evidence: float
    segments: NDArray[np.float64]  # [K, 3]: the model's confidence, start and end in the video's frames
    explained: NDArray[np.float64]  # [K, 4]: the same for segments that lie on a disturbance, and which one
    frame_scores: NDArray[np.float32]
    delays: NDArray[np.float16] | None
    extras: dict[str, float]


@torch.inference_mode()
def read(run: Run, window: Window, clip: Clip, disturbance: NDArray[np.int8]) -> Reading | None:
    """None if the window holds no speech."""
    if (traits := familiarity.measure(clip)) is None:
        return None
    sample = extract(run.extractors, [clip], device=run.device)
    origin = window.seen[0] + sample.start_frame
    start, end = max(window.own[0], origin), min(window.own[1], origin + sample.n_frames)
    if start >= end:
        return None
    found = run.detect([sample])
    segments = torch.cat([found.confidences[0, :, None].double(), found.spans[0].double() + origin], 1)
    rows, scores = segments[: int(found.counts[0])].cpu().numpy(), found.frame_scores[0].float().cpu().numpy()
    causes = np.array([disturbance[max(int(a) - 1, 0) : int(b) + 2].max() for _, a, b in rows], np.int8)
    explained, rows = np.column_stack([rows, causes])[causes != CALM], rows[causes == CALM]
    # Two windows may place a segment on either side of their seam. Both keep it; `_merged` drops one.
    middles, own = rows[:, 1:].mean(1), slice(start - origin, end - origin)
    is_own = (middles >= start - CONTEXT_FRAMES / 4) & (middles < end + CONTEXT_FRAMES / 4)
    return Reading(
        window,
        start,
        end,
        traits | {familiarity.UNEASE: familiarity.unease(scores)},
        alarms.evidence(rows[is_own, 0] if is_own.any() else rows[:, 0], scores),
        rows[is_own],
        explained,
        scores[own],
        None if found.delays is None else found.delays[0, own].half().cpu().numpy(),
        {name: float(values[0]) for name, values in found.extras.items()},
    )


def familiar(readings: Sequence[Reading], calibration: Calibration) -> tuple[list[Reading], list[Gap]]:
    """The readings that can be trusted, and the frames that the others leave open."""
    kept, gaps = [], []
    traits, shots = [r.traits for r in readings], [r.window.shot for r in readings]
    causes = familiarity.review(traits, shots, calibration.ranges)
    for reading, cause in zip(readings, causes, strict=True):
        own = reading.window.own
        if cause is None:
            kept.append(reading)
            ends = (own[0], reading.start), (reading.end, own[1])
            gaps += [Gap(a, b, "no_speech", NO_SPEECH) for a, b in ends if b - a > CONTEXT_FRAMES]
        else:
            gaps.append(reading.window.left_open("unfamiliar", cause))
    return kept, gaps


def conclude(
    readings: Sequence[Reading],
    gaps: Sequence[Gap],
    n_frames: int,
    known: Calibration | None,
    false_alarms: float,
) -> dict[str, Any]:
    """The fields of a `Scan` that come from the model."""
    frame_scores = np.full(n_frames, np.nan, np.float32)
    delays, candidates, doubts, score = None, [], [], None
    if readings and known:
        bar = alarms.bar(known.null, known.ceiling, [reading.evidence for reading in readings], false_alarms)
        score = float(bar.scores(max(reading.segments[:, 0].max(initial=0) for reading in readings)))
        listed = float(bar.scores(min(special.expit(np.median(known.null)), ALWAYS_LISTED)))
    for reading in readings:
        frame_scores[reading.start : reading.end] = reading.frame_scores
        if reading.delays is not None:
            delays = np.zeros((n_frames, reading.delays.shape[1]), np.float16) if delays is None else delays
            delays[reading.start : reading.end] = reading.delays
        rows = np.column_stack(
            [bar.scores(reading.segments[:, 0]), to_seconds(reading.segments[:, 1:]).round(3)]
        )
        candidates += [(Segment(*row), reading) for row in rows.tolist() if row[0] > listed]
        doubts += _explained_away(reading, bar)
    segments, findings = _merged(candidates)

    n_judged = sum(reading.end - reading.start for reading in readings) - sum(g.end - g.start for g in doubts)
    gaps = [*gaps, *doubts]
    n_open = sum(gap.end - gap.start for gap in gaps if gap.reason not in NOTHING_TO_JUDGE)
    verdict = "forged" if findings else "no_evidence" if n_judged > n_open else "cannot_judge"
    offsets = [reading.extras["audio_offset_s"] for reading in readings if "audio_offset_s" in reading.extras]
    return {
        "verdict": verdict,
        "score": None if verdict == "cannot_judge" else score,
        "findings": findings,
        "segments": segments,
        "not_judged": _stretches(gaps),
        "audio_offset_s": round(float(np.median(offsets)), 3) if offsets else None,
        "frame_scores": frame_scores,
        "delays": delays,
    }


def _explained_away(reading: Reading, bar: alarms.Bar) -> list[Gap]:
    """The frames that would have been called forged, but for a disturbance there."""
    causes = np.full(reading.end - reading.start, CALM)
    for confidence, first, last, cause in reading.explained:
        if bar.scores(confidence) > alarms.THRESHOLD:
            causes[slice(*np.maximum([round(first), round(last)], reading.start) - reading.start)] = cause
    return [
        Gap(reading.start + first, reading.start + last, "disturbed", DISTURBANCES[causes[first]])
        for first, last in runs(causes != CALM).tolist()
    ]


def _merged(candidates: list[tuple[Segment, Reading]]) -> tuple[list[Segment], list[Finding]]:
    """All windows' segments without those found twice, and the distinct ones above the threshold."""
    segments: list[Segment] = []
    findings = []
    kept: dict[int, list[tuple[Segment, Reading]]] = {}  # under the seams that their windows end at
    for segment, reading in sorted(candidates, key=lambda pair: -pair[0].confidence):
        near = [pair for seam in reading.window.own for pair in kept.setdefault(seam, [])]
        shared = [(_overlap(segment, other), source) for other, source in near]
        if any(overlap > 0.5 and source is not reading for overlap, source in shared):
            continue
        segments.append(segment)
        for seam in reading.window.own:
            kept[seam].append((segment, reading))
        if segment.confidence > alarms.THRESHOLD and all(overlap == 0 for overlap, _ in shared):
            streams = [name for name in ("audio", "video") if reading.extras.get(f"{name}_forged", 0) > 0.5]
            findings.append(Finding(*segment, streams))
    return segments, sorted(findings, key=lambda finding: finding.start_s)


def _overlap(a: Segment, b: Segment) -> float:
    """Intersection over union."""
    hull_s = max(a.end_s, b.end_s) - min(a.start_s, b.start_s)
    return max(min(a.end_s, b.end_s) - max(a.start_s, b.start_s), 0) / max(hull_s, 1e-6)


def _stretches(gaps: Sequence[Gap]) -> list[NotJudged]:
    """Adjoining gaps of one reason become one, with the first one's detail."""
    joined: list[Gap] = []
    for gap in sorted(gaps):
        if joined and (joined[-1].end, joined[-1].reason) == (gap.start, gap.reason):
            joined[-1] = joined[-1]._replace(end=gap.end)
        else:
            joined.append(gap)
    return [
        NotJudged(float(to_seconds(g.start)), float(to_seconds(g.end)), g.reason, g.detail) for g in joined
    ]
