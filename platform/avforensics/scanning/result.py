"""What a scan finds, and its form as `scan.json` and as subtitles."""

import json
import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avforensics.scanning.alarms import THRESHOLD
from avforensics.timeline import FPS

FORMAT = 1
Verdict = Literal["forged", "no_evidence", "cannot_judge"]
Reason = Literal[
    "no_face",
    "tiny_face",
    "several_faces",
    "too_short",
    "no_speech",
    "no_audio",
    "unfamiliar",
    "disturbed",
    "uncalibrated",
]


class Segment(NamedTuple):
    confidence: float  # calibrated, as `Scan.score`
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Finding:
    """A segment above the threshold."""

    confidence: float
    start_s: float
    end_s: float
    streams: list[str]  # `audio`, `video` or both; empty if the model does not tell

    @property
    def label(self) -> str:
        return f"Forged {' and '.join(self.streams)}".strip()


@dataclass(frozen=True)
class NotJudged:
    start_s: float
    end_s: float
    reason: Reason
    detail: str


@dataclass(frozen=True)
class ModelIdentity:
    identity: str
    method: str
    weights_sha256: str
    generated_data: bool  # trained on drawn clips, which say nothing about real deepfakes


@dataclass(frozen=True)
class Scan:
    file: str
    sha256: str
    duration_s: float
    model: ModelIdentity
    false_alarm_rate: float  # the share of real, familiar videos of this length that are called forged
    verdict: Verdict
    score: float | None  # in [0, 1], forged above one half; none if the verdict is `cannot_judge`
    findings: list[Finding]  # in order of time, without overlap
    segments: list[Segment]  # weaker candidates too, most confident first
    not_judged: list[NotJudged]
    audio_offset_s: float | None  # how late the audio is, if the model measures that
    frame_scores: NDArray[np.float32] = field(repr=False, compare=False)  # [T], the model's own; NaN: none
    # [T, 2τ + 1]: how likely each delay is, once the offset is removed, if the model has that
    delays: NDArray[np.float16] | None = field(repr=False, compare=False)
    face_detector: str | None = None  # its name, and its weights' digest if it has any

    @property
    def judged_s(self) -> float:
        return round(self.duration_s - sum(s.end_s - s.start_s for s in self.not_judged), 3) + 0.0

    def summary(self) -> str:
        """The verdict in a sentence."""
        judged = f"{self.judged_s:.1f} s of {self.duration_s:.1f} s were judged"
        if self.verdict == "forged":
            n = len(self.findings)
            return f"Forged: {n} segment{'s' * (n > 1)}, score {self.score:.2f}; {judged}."
        if self.verdict == "no_evidence":
            return f"No evidence of forgery: score {self.score:.2f}; {judged}."
        return f"Cannot judge: {max(self.not_judged, key=lambda s: s.end_s - s.start_s).detail}."

    def to_json(self) -> str:
        content: dict[str, Any] = {
            "format": FORMAT,
            "threshold": THRESHOLD,
            "judged_s": self.judged_s,
            "fps": FPS,
        }
        content |= {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        content["frame_scores"] = [None if math.isnan(s) else round(s, 3) for s in self.frame_scores.tolist()]
        lines = (f" {json.dumps(key)}: {json.dumps(value, default=asdict)}" for key, value in content.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def to_vtt(self) -> str:
        """WebVTT subtitles of the findings. They hold nothing of the user's, not even the file's name."""
        cues = (
            f"{clock(f.start_s)} --> {clock(f.end_s)}\n{f.label} ({f.confidence:.2f})\n"
            for f in self.findings
        )
        return "\n".join(["WEBVTT\n", *cues])


def clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
