"""How the fused network is trained, and how its logits become detections."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.augment import audio as sounds
from avforensics.augment import video
from avforensics.augment.autoencoder import MelAutoencoder
from avforensics.augment.draws import Draws, apply_where
from avforensics.methods.base import STREAMS, TRUE_STREAMS, TRUTH, Batch, Detections, Model
from avforensics.methods.fused.network import Network
from avforensics.methods.fused.synchrony import MAX_DELAY, speech_of
from avforensics.methods.windows import windowed
from avforensics.nn.frames import masked_mean, masked_median
from avforensics.nn.segments import INSIDE, Posterior, targets_of
from avforensics.nn.speech import Whisper, level_of
from avforensics.nn.stems import luma
from avforensics.timeline import FRAME_S

if TYPE_CHECKING:
    from avforensics.methods.fused import Fused

WINDOW_FRAMES, CONTEXT_FRAMES = 300, 25  # a frame is compared with the 12 s round it
TERM_WEIGHTS = (1.0, 2.0, 2.0)  # of the frame, start and end losses
ABSOLUTE_WEIGHT, WHOLE_WEIGHT = 0.25, 0.05  # small, since they train the same encoders as the relative terms
WHOLE_SHARE = 0.95  # of its frames: a stream with more of them forged is forged from end to end
USUAL_FRAMES = 100  # a longer clip has more chances of a false segment, so its odds are scaled to this length
# Log-odds added to a segment of video and of sound, to a wholly forged stream and to a clip. They were
# chosen on held-out people, on whom the video head is too timid and the others too bold.
SEGMENT_BIASES, WHOLE_BIAS, CLIP_BIAS = (1.5, -1.0), -0.5, -1.5
E_STEP_BIASES = (-0.5, -0.5)  # a bias above zero feeds on itself, until every clip holds a forged segment


class FusedModel(Model):
    def __init__(self, settings: "Fused") -> None:
        super().__init__()
        self.settings = settings
        self.network = Network(settings.face, settings.speech, settings.width)
        self.autoencoder = MelAutoencoder()

    def adopt(self, weights: dict[str, dict[str, Tensor]]) -> None:
        if name := self.settings.face.model:
            self.network.face.adopt(weights[name])
        if isinstance(speech := self.network.speech, Whisper):
            speech.adopt(weights[str(self.settings.speech.model)])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        def per_frame(part: Batch) -> dict[str, Tensor]:
            grey, audio = luma(part.streams["visual"]), part.streams["audio"].float()
            return self.network(grey, audio, part.mask, part.draws)

        return windowed(per_frame, batch, WINDOW_FRAMES, CONTEXT_FRAMES)

    @torch.no_grad()
    def augment(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The batch edited and degraded, and `[B, 2, T]`: where pictures and sound were edited."""
        assert batch.labels is not None and batch.draws is not None
        settings, draws = self.settings, Draws(batch.draws[:, 3:])  # the first three are the face encoder's
        with torch.autocast(batch.lengths.device.type, enabled=False):
            grey = luma(batch.streams["visual"]).to(torch.float32, copy=True)
            audio = batch.streams["audio"].to(torch.float32, copy=True)
            edited = settings.edits.apply(
                grey, audio, batch.lengths, batch.labels == 0, self.autoencoder.remake, draws
            )
            grey = video.degrade(grey, settings.degraded, draws)
            chance = settings.compressed * torch.where(edited[:, 0].any(1), 1, 0.5) * (1 - batch.labels / 2)
            grey = apply_where(grey, video.compress, draws.uniform() < chance, draws)
            heard = sounds.degrade(audio.flatten(1), level_of(audio, batch.mask), settings.degraded, draws)
        streams = {"visual": grey.clamp_(0, 255).round_()[..., None], "audio": heard.view_as(audio)}
        return replace(batch, streams=batch.streams | streams), edited

    def loss(self, batch: Batch, progress: float) -> Tensor:
        assert batch.labels is not None and batch.draws is not None
        remaking = self.autoencoder.loss(batch.streams["audio"], batch.lengths, Draws(batch.draws[:, -2:]))
        remaking = remaking * (1 - batch.labels)
        batch, edited = self.augment(batch)
        found, mask = self(batch), batch.mask
        logits, whole_logits = found["logits"], self.network.whole_logits(found["absolute"], mask)
        belief = _posterior(logits, whole_logits, mask, E_STEP_BIASES)
        targets, whole = self._targets(batch, edited, belief)
        forged = (targets[..., INSIDE] + whole[..., None]).clamp(max=1).mT

        def per_clip(logits: Tensor, targets: Tensor, weights: Tensor | float) -> Tensor:
            errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * weights
            return masked_mean(errors.flatten(2).sum(2), mask)[:, 0]

        # Relative evidence has nothing to go by in a stream that is forged throughout.
        weights = (1 - whole)[:, None, :, None] * logits.new_tensor(TERM_WEIGHTS)
        loss = per_clip(logits, targets.transpose(1, 2), weights)
        loss = loss + per_clip(found["absolute"], forged, ABSOLUTE_WEIGHT)
        loss = loss + WHOLE_WEIGHT * F.binary_cross_entropy_with_logits(
            whole_logits, whole, reduction="none"
        ).sum(1)

        # Whatever is not forged is in sync. Only speech can show that.
        speech = F.max_pool1d(speech_of(batch.streams["audio"], mask).float(), 5, 1, 2) > 0
        untouched = mask & speech & (F.max_pool1d(forged.amax(2), 5, 1, 2) < 0.5)
        sync = masked_mean(-found["delays"][..., MAX_DELAY], untouched)[:, 0]
        return (loss + self.settings.sync_weight * sync + remaking).mean()

    def _targets(self, batch: Batch, edited: Tensor, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """Per stream, the segments' targets `[B, 2, T, 3]` and that of being forged throughout `[B, 2]`."""
        assert batch.labels is not None
        inside = edited.float()
        if self.settings.segments:
            inside = inside + _true_frames(batch, posterior)
        whole = (inside.sum(2) > WHOLE_SHARE * batch.lengths[:, None]).float()
        # The E-step, for forged clips with no segments: the posterior, given that something is forged.
        given = batch.labels * ~inside.flatten(1).any(1) / posterior.forged.clamp(min=1e-12)
        targets = (
            targets_of(inside * (1 - whole[..., None])) + posterior.marginals * given[:, None, None, None]
        )
        return targets.float().clamp(max=1), (whole + posterior.whole * given[:, None]).float().clamp(max=1)

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        found, mask = self(batch), batch.mask
        posterior = _posterior(found["logits"], self.network.whole_logits(found["absolute"], mask), mask)
        features = dict(zip(STREAMS, found["features"].unbind(2), strict=True))
        return features | {"traces": posterior.frames.amax(1).logit(1e-9).float()}

    def detect(self, batch: Batch) -> Detections:
        found, mask = self(batch), batch.mask
        posterior = _posterior(found["logits"], self.network.whole_logits(found["absolute"], mask), mask)
        frames = (posterior.frames * mask[:, None]).float()
        chances = (batch.lengths / USUAL_FRAMES).clamp(min=1).log()
        log_odds = posterior.forged.log() - posterior.log_real - chances + CLIP_BIAS
        extras = dict(zip(("video_forged", "audio_forged"), frames.amax(2).unbind(1), strict=True))
        extras["audio_offset_s"] = masked_median(found["offset"][..., None] * FRAME_S, mask)[:, 0, 0]
        return Detections(
            (4 * (log_odds / 4).asinh()).sigmoid(),  # squeezed, or strong evidence would all round to 1
            frames.amax(1),
            *posterior.segments(batch.lengths),
            extras,
            found["delays"].exp() * speech_of(batch.streams["audio"], mask)[..., None],
        )


def _posterior(
    logits: Tensor, whole_logits: Tensor, mask: Tensor, biases: tuple[float, float] = SEGMENT_BIASES
) -> Posterior:
    return Posterior.of(logits.transpose(1, 2), logits.new_tensor(biases), whole_logits + WHOLE_BIAS, mask)


def _true_frames(batch: Batch, posterior: Posterior) -> Tensor:
    """`[B, 2, T]`. Where a data set does not say which stream is forged, the model's own belief does."""
    streams, either = batch.streams[TRUE_STREAMS].mT.float(), batch.streams[TRUTH].any(2)[:, None]
    belief = (posterior.frames * either).sum(2, keepdim=True).float() + 1e-12
    guessed = either * belief / belief.amax(1, keepdim=True)
    return torch.where(streams.flatten(1).any(1)[:, None, None], streams, guessed)
