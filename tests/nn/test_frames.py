import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from avforensics.methods.base import Batch
from avforensics.methods.windows import windowed
from avforensics.nn.frames import masked_mean


def neighbours(batch):
    values = batch.streams["x"] * batch.mask
    return {"y": torch.nn.functional.conv1d(values[:, None], torch.ones(1, 1, 7), padding=3)[:, 0]}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=4))
def test_windows_give_what_one_pass_gives(lengths):
    batch = Batch(
        {"x": torch.arange(len(lengths) * max(lengths)).view(len(lengths), -1) % 13.0}, torch.tensor(lengths)
    )
    merged = windowed(neighbours, batch, 20, 3)["y"]
    torch.testing.assert_close(merged[batch.mask], neighbours(batch)["y"][batch.mask])


def test_a_masked_mean_ignores_padding_and_is_zero_over_nothing():
    values, mask = torch.tensor([[1.0, 3.0, 100.0]] * 2), torch.tensor([[True, True, False], [False] * 3])
    assert masked_mean(values, mask)[:, 0].tolist() == pytest.approx([2, 0])
