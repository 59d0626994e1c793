from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from avforensics.methods.base import Batch, Schedule
from avforensics.methods.sync_anomaly.feature_sets import N_LEVELS, Bce, Raster, k_means
from avforensics.methods.sync_anomaly.forecast import ActivationForecast, Decoder, DelayForecast
from avforensics.methods.sync_anomaly.pca import PcaModel

DECODER = Decoder(16, 2, 2, 0.1, "kl", Schedule(1, 2, 1e-3, crop_frames=50))
STAGES = [DelayForecast(DECODER, name) for name in ("discrete", "distribution", "bce", "raster")]
STAGES.append(ActivationForecast(DECODER, 11))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def surprise(model, values, lengths):
    stream = model.settings.stream
    return model.emit(Batch({stream: values}, torch.tensor(lengths)))[f"{stream}_surprise"]


@pytest.mark.parametrize("stage", STAGES)
def test_every_frame_is_scored_from_its_past_alone(stage):
    model, values = stage.build({}).eval(), 3 * torch.randn(2, 133, 31)
    whole = surprise(model, values, [133, 61])
    assert (whole[0] > 0).all()
    torch.testing.assert_close(surprise(model, values[1:, :61], [61])[0], whole[1, :61])
    values[:, 100] *= -1
    changed = surprise(model, values, [133, 61])[0]
    torch.testing.assert_close(changed[:100], whole[0, :100])
    assert (changed[100:102] != whole[0, 100:102]).all()


@pytest.mark.parametrize("stage", STAGES)
def test_the_loss_uses_every_parameter(stage):
    model = stage.build({})
    model.loss(Batch({stage.stream: torch.randn(2, 9, 31)}, torch.tensor([9, 4])), 0).backward()
    assert all(p.grad is not None and p.grad.any() for p in model.parameters())


@torch.no_grad()
def test_bce_is_equation_7():
    features = Bce(4)
    x = features.observe(torch.randn(1, 3, 31))
    loss, forecast = features.judge(torch.randn(1, 3, 4), x)
    torch.testing.assert_close(loss, -(x * forecast.log() + (1 - x) * (1 - forecast).log()).sum(2))


@torch.no_grad()
def test_a_raster_cell_depends_on_earlier_cells_only():
    """Equation 8 is a distribution: summed over the last two cells, it no longer depends on them."""
    features, rows = Raster(4), torch.randint(N_LEVELS, (31,)).repeat(N_LEVELS**2, 1)
    rows[:, -2:] = torch.tensor(list(product(range(N_LEVELS), repeat=2)))
    x = F.one_hot(rows, N_LEVELS).flatten(1).float()[None]
    loss, forecast = (values[0] for values in features.judge(torch.zeros(1, len(rows), 4), x))
    torch.testing.assert_close(forecast[:, :30], forecast[:1, :30].expand(len(rows), -1))
    assert forecast[0, 30] != forecast[N_LEVELS, 30]
    last_but_one = (-loss).softmax(0).view(N_LEVELS, N_LEVELS).sum(1)
    assert last_but_one @ features.levels == pytest.approx(forecast[0, 29].item(), abs=1e-5)


def test_k_means_finds_the_clusters_in_pieces():
    centres = torch.tensor([0.02, 0.4, 0.9])
    values = centres.repeat_interleave(torch.tensor([3000, 200, 100])) + 0.01 * (2 * torch.rand(3300) - 1)
    torch.testing.assert_close(k_means(values.split(500), 3), centres, atol=2e-3, rtol=0)
    assert k_means([torch.zeros(5)], 8).isfinite().all()


def test_the_streamed_pca_is_the_exact_one():
    values = torch.randn(6, 40, 12) @ torch.randn(12, 12) + 5
    batches = [Batch({"activations": part}, torch.tensor([40, 25])) for part in values.split(2)]
    model = PcaModel(12)
    model.fit(lambda: iter(batches))
    rows = torch.cat([batch.streams["activations"][batch.mask] for batch in batches]).numpy()
    left, sizes, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    found = torch.cat([model.emit(batch)["components"][batch.mask] for batch in batches])
    np.testing.assert_allclose(found.abs(), np.abs(left * sizes), atol=1e-3)
