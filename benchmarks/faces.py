"""How many faces each aligner finds, how fast, and how far the built-in one's poses lie from YuNet's.

python benchmarks/faces.py YUNET.onnx FOLDER[:EVERY_NTH]...
"""

import sys
import time

import numpy as np

from avforensics.datasets.folder import list_videos
from avforensics.faces.framing import face_chunks, followed, speaker_faces
from avforensics.faces.models import BUILT_IN, detector_for
from avforensics.media.clip import View


def measure(paths: list[str], face_model: str) -> dict[str, np.ndarray]:
    """Prints one line, and gives the poses of the clips with a face. Decoding and cropping are timed too."""
    view = View(64, 80, (0.2, 0.45, 0.8, 0.93), faces="align", face_model=face_model)
    name, poses, n_frames, n_seen, began = detector_for(view).name, {}, 0, 0, time.process_time()
    for path in paths:
        with followed(path, view) as (video, footage):
            n_frames += footage.n_frames
            n_seen += len({frame for track in footage.tracks for frame in range(track.start, track.end)})
            if footage.tracks:
                poses[path] = speaker_faces(footage)
                list(face_chunks(video, view, footage, poses[path]))
    ms = 1000 * (time.process_time() - began) / n_frames
    print(
        f"  {name}: {len(poses)} of {len(paths)} clips, {n_seen / n_frames:.1%} of frames, {ms:.2f} ms each"
    )
    return poses


def main(yunet: str, *sources: str) -> None:
    for source in sources:
        folder, _, step = source.partition(":")
        paths = sorted(list_videos(folder)["path"])[:: int(step or 1)]
        print(source)
        theirs, ours = measure(paths, yunet), measure(paths, BUILT_IN)
        if both := theirs.keys() & ours.keys():
            a, b = (np.concatenate([poses[path] for path in both]) for poses in (theirs, ours))
            errors = {
                "centre, % of size": 100 * np.hypot(*(a - b).T[:2]) / a[:, 2],
                "size, %": 100 * np.abs(np.log(b[:, 2] / a[:, 2])),
                "roll, degrees": np.degrees(np.abs(a - b)[:, 3]),
            }
            for what, values in errors.items():
                print(f"  {what}: median {np.median(values):.1f}, 95% within {np.quantile(values, 0.95):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
