"""Data-parallel training that computes what one worker would on the global batch."""

import torch
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel


class _CpuSyncBatchNorm(_BatchNorm):
    """Batch statistics over all workers. Torch's own SyncBatchNorm refuses the CPU."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return super().forward(values)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        rows = values.movedim(1, -1).float()
        flat = rows.flatten(0, -2)
        sums = all_reduce(torch.stack([flat.sum(0), flat.new_full(flat.shape[1:], len(flat))]))
        mean, n = sums[0] / sums[1], sums[1].detach()
        variance = all_reduce((flat - mean).square().sum(0)) / n
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * n / (n - 1), self.momentum)
        normal = (rows - mean) * (variance + self.eps).rsqrt()
        return (normal * self.weight + self.bias if self.affine else normal).movedim(-1, 1).to(values.dtype)

    def _check_input_dim(self, values: Tensor) -> None:
        pass


def data_parallel(module: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "cuda":
        module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
    else:
        for child in module.modules():
            if isinstance(child, _BatchNorm):
                child.__class__ = _CpuSyncBatchNorm
    # A method may leave a head out of its loss, for some steps or for all.
    return DistributedDataParallel(module, find_unused_parameters=True)
