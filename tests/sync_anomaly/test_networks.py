import pytest
import torch

from avforensics.errors import InputError
from avforensics.methods.base import N_DRAWS, STREAMS, Batch, Schedule
from avforensics.methods.sync_anomaly import delays
from avforensics.methods.sync_anomaly.delays import ABSENT, MAX_DELAY
from avforensics.methods.sync_anomaly.sync import Curriculum, Network, Sync
from avforensics.nn.delays import recentre

SHAPES = {
    "small": {"visual": (48, 64, 1), "audio": (4, 160)},
    "paper": {"visual": (64, 64, 3), "audio": (4, 80)},
}


def noise(kind, lengths):
    torch.manual_seed(0)
    size = (len(lengths), max(lengths))
    streams = {
        "visual": torch.randint(256, (*size, *SHAPES[kind]["visual"]), dtype=torch.uint8),
        "audio": torch.randn(*size, *SHAPES[kind]["audio"]) + 3 * torch.randn(*size, 1, 1),
    }
    batch = Batch(streams, torch.tensor(lengths), None, torch.rand(len(lengths), N_DRAWS))
    for values in streams.values():
        values[~batch.mask] = 0
    return batch


def model_of(kind, n_clips=2, keep_other_videos=False):
    curriculum = Curriculum(0.5, (2, 4), keep_other_videos)
    return Sync(Network(kind, 8), curriculum, Schedule(1, n_clips, 1e-3)).build(SHAPES[kind])


@torch.no_grad()
def band_of(network, streams, lengths):
    batch = Batch(streams, lengths)
    return delays.band(network, *(network.encode_all(name, batch) for name in STREAMS), lengths)


@pytest.mark.parametrize("kind", SHAPES)
@torch.no_grad()
def test_the_band_is_what_each_pair_gives_alone(kind):
    batch, network = noise(kind, [20]), model_of(kind).network.eval()
    batch = Batch(batch.streams, batch.lengths)
    logits = band_of(network, batch.streams, batch.lengths)[0]
    for frame, delay in [(0, 0), (3, 15), (19, -15), (10, -4)]:
        visual = network.encode("visual", batch, torch.tensor([[frame]]))
        audio = network.encode("audio", batch, torch.tensor([[frame + delay]]))
        assert logits[frame, MAX_DELAY + delay] == pytest.approx(
            network.compare(visual, audio).item(), abs=1e-4
        )
    assert logits[0, MAX_DELAY - 1] == logits[19, MAX_DELAY + 1] == ABSENT


@pytest.mark.parametrize(("kind", "lengths"), [("small", [1, 40, 270, 520]), ("paper", [1, 7, 12])])
def test_a_clip_scores_the_same_in_any_batch(kind, lengths):
    batch, network = noise(kind, lengths), model_of(kind).network.eval()
    together = band_of(network, batch.streams, batch.lengths)
    for i, n in enumerate(lengths[:-1]):
        streams = {name: values[i : i + 1, :n] for name, values in batch.streams.items()}
        torch.testing.assert_close(
            band_of(network, streams, torch.tensor([n]))[0], together[i, :n], atol=1e-3, rtol=0
        )


def test_the_paper_network_sees_each_frame_and_window_once():
    batch, network, seen = noise("paper", [21]), model_of("paper").network.eval(), {}
    for name in ("resnet_2d", "resnet_3d", "vgg"):
        getattr(network, name).register_forward_hook(
            lambda _, inputs, out, name=name: seen.update({name: seen.get(name, 0) + len(out)})
        )
    band_of(network, batch.streams, batch.lengths)
    assert seen == {"resnet_2d": 21, "resnet_3d": 21, "vgg": 21}


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("progress", [0.0, 0.9])
def test_both_phases_use_every_parameter(kind, progress):
    model = model_of(kind)
    model.loss(noise(kind, [3, 12]), progress).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize(
    ("progress", "keep", "n_candidates"), [(0.0, False, 1 + 4), (0.9, False, 4), (0.9, True, 12)]
)
def test_the_curriculum_sets_the_negatives(progress, keep, n_candidates):
    """A network that cannot tell pairs apart loses the logarithm of their number."""
    model = model_of("small", 3, keep)
    model.network.log_scale.data.fill_(-30)
    assert model.loss(noise("small", [8, 12, 12]), progress).exp().item() == pytest.approx(n_candidates)


def test_an_offset_is_found_and_removed():
    offsets = torch.tensor([-10, 0, 7, 7])
    logits = torch.zeros(4, 30, delays.N_DELAYS)
    logits[torch.arange(4), :, MAX_DELAY + offsets] = 5
    speech = torch.tensor([True, True, True, False])[:, None].expand(-1, 30)
    assert delays.constant_offset(logits, speech).tolist() == [-10, 0, 7, 0]
    assert (recentre(logits, offsets).argmax(2) == MAX_DELAY).all()


def test_speech_is_neither_silence_nor_steady_noise():
    audio = torch.full((3, 100, 4, 80), -16.0)
    audio[1:] = -6
    audio[2, 40:50] = 0
    found = delays.speaking(audio, torch.ones(3, 100, dtype=torch.bool))
    assert not found[:2].any()
    assert found[2].nonzero().flatten().tolist() == list(range(38, 52))


def test_other_streams_are_refused():
    with pytest.raises(InputError, match="pixels and log-mel"):
        Network("small", 8).build({"visual": (512,), "audio": (4, 80)})
    with pytest.raises(InputError, match="64 px"):
        Network("paper", 8).build(SHAPES["small"])
