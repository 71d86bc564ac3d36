import torch

import torch_xla

policy = torch.nn.Linear(4, 2).to(torch_xla.device())
observation = torch.randn(1, 4).to(torch_xla.device())
with torch.no_grad():
    for _ in range(30_000):
        policy(observation).argmax().item()  # planted
