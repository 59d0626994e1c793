"""Features made elsewhere: one .npy or .npz file a clip."""

import io
import posixpath
import zipfile
from dataclasses import dataclass

import numpy as np

from avforensics import storage
from avforensics.errors import DecodeError, InputError
from avforensics.features.base import Extractor
from avforensics.timeline import to_frames, to_seconds

MAX_MISMATCH_S = 0.5  # between the features' length and the video's; more means a wrong rate


@dataclass(frozen=True)
class Imported(Extractor):
    """`root/<clip name without its extension><suffix>` holds `[steps, D]`, at `fps` steps a second."""

    root: str
    fps: float | None = None  # a .npz may state its own, as `fps`
    suffix: str = ".npy"
    array: str = "features"  # the array to take from a .npz that holds several

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", storage.absolute(self.root))
        if self.fps is not None and self.fps <= 0:
            raise InputError(f"fps of imported features must be positive, not {self.fps}")

    def file(self, clip_id: str) -> str:
        return storage.join(self.root, posixpath.splitext(clip_id)[0] + self.suffix)

    def frame_bytes(self) -> int:
        names = [name for name in storage.list_files(self.root) if name.endswith(self.suffix)]
        cause = ""
        for name in names:
            try:
                return 2 * self._load(storage.join(self.root, name))[0].shape[1]
            except DecodeError as error:  # it costs its own clip only
                cause = cause or f" that can be used; {name}: {error}"
        raise InputError(f"{self.root} holds no {self.suffix} file{cause}")

    def read(self, clip_id: str, n_frames: int | None) -> np.ndarray:
        """`[n_frames, D]`, each frame the mean over its time. With no `n_frames`, as long as the file."""
        values, fps = self._load(self.file(clip_id))
        duration_s = float(to_seconds(len(values), fps))
        n_frames = n_frames or max(int(to_frames(duration_s)), 1)
        if abs(duration_s - to_seconds(n_frames)) > MAX_MISMATCH_S:
            raise DecodeError(
                f"its features last {duration_s:.2f} s at {fps:g} a second,"
                f" the video {to_seconds(n_frames):.2f} s"
            )
        edges = to_seconds(np.arange(n_frames + 1)) * fps
        values = np.pad(values, ((0, max(int(edges[-1]) + 1 - len(values), 0)), (0, 0)), "edge")
        steps = edges.astype(int)
        integral = values.cumsum(0)[steps] - values[steps] * (steps + 1 - edges)[:, None]
        return np.diff(integral, axis=0) / np.diff(edges)[:, None]

    def _load(self, uri: str) -> tuple[np.ndarray, float]:
        try:
            values, fps = np.load(io.BytesIO(storage.read_bytes(uri)), allow_pickle=False), self.fps
            if not isinstance(values, np.ndarray):
                names = [name for name in values if name != "fps"]
                fps = float(values["fps"]) if "fps" in values else fps
                values = values[names[0] if len(names) == 1 else self.array]
            values = values.astype(np.float64)
        except (InputError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DecodeError(f"its features cannot be read: {error}") from error
        if fps is None or not fps > 0:
            raise InputError(f"{uri} does not state its frame rate: set `fps`")
        if values.ndim != 2 or not values.size:
            raise DecodeError(f"its features have shape {values.shape}, not [steps, D]")
        return values, fps
