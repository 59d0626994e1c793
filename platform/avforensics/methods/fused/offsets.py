"""Sound that is early or late throughout is a fault of the recording, so it is moved into place first."""

from dataclasses import replace

import torch
from torch import Tensor

from avforensics.methods.base import Batch, Detections
from avforensics.methods.frames import along
from avforensics.methods.fused.network import MAX_DELAY, band
from avforensics.methods.sync_anomaly.delays import ABSENT, offset_support
from avforensics.methods.sync_anomaly.network import take

MIN_LEAD, LEAD_PER_STEP = 0.3, 0.05  # over no offset, in nats a frame of speech; a larger offset needs more
MIN_SPEECH_FRAMES = 10


def constant_offset(delays: Tensor, speech: Tensor, mask: Tensor) -> Tensor:
    """`[B]` frames by which the audio is late, from the network's `delays`. Zero unless that is clear."""
    n_speech = speech.sum(1, keepdim=True)
    support = offset_support(delays.masked_fill(band(mask[..., None].float())[:, :, 0] == 0, ABSENT), speech)
    steps = torch.arange(-MAX_DELAY, MAX_DELAY + 1, device=delays.device)
    doubt = (MIN_LEAD + LEAD_PER_STEP * steps.abs()) * (steps != 0) * n_speech
    offsets = steps[(support - doubt).argmax(1)]
    return offsets * (n_speech[:, 0] >= MIN_SPEECH_FRAMES + offsets.abs())


def aligned(batch: Batch, offsets: Tensor) -> Batch:
    """The stream that comes later loses its first frames, and the other its last."""
    streams = {
        name: _moved(batch.streams[name], lead.clamp(min=0), batch.lengths - offsets.abs())
        for name, lead in (("visual", -offsets), ("audio", offsets))
    }
    return replace(batch, streams=streams, lengths=batch.lengths - offsets.abs())


def restored(found: Detections, offsets: Tensor, lengths: Tensor, in_audio: Tensor) -> Detections:
    """Detections in an `aligned` batch of these `lengths`, at the file's frames.

    `in_audio` is `[B]`: 1 places a clip's segments where their sound is, and 0 where their pictures are.
    """
    lost = (-offsets).clamp(min=0)
    assert found.delays is not None
    return replace(
        found,
        spans=found.spans + (lost + in_audio * offsets)[:, None, None] * (found.confidences > 0)[..., None],
        frame_scores=_moved(found.frame_scores, -lost, lengths + lost),
        delays=_moved(found.delays, -lost, lengths + lost),
    )


def _moved(values: Tensor, lead: Tensor, lengths: Tensor) -> Tensor:
    """`[B, T, ...]`, each clip `lead` frames earlier, and zero before its start and from its length on."""
    frames = torch.arange(values.shape[1], device=values.device)
    source = frames + lead[:, None]
    return take(values, source.clamp(0, len(frames) - 1)) * along(
        (source >= 0) & (frames < lengths[:, None]), values
    )
