"""The steps with each loss under `torch.compile`, which has no second gradients and so cannot run `pinn`."""

from functools import partial

import torch

from benchmarks.steps import with_torch

sac_update = partial(with_torch.sac_update, wrap=torch.compile)
char_gpt = partial(with_torch.char_gpt, wrap=torch.compile)
set_transformer = partial(with_torch.set_transformer, wrap=torch.compile)
