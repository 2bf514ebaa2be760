"""ResNet-50 in a plain PyTorch loop: 16 bits, channels last, and one resident batch.

Arguments: DEVICE BATCH SIDE STEPS BACKEND DTYPE. Prints the count of weights and images a second.
"""

import sys
import time

import torch
from torch import nn

from benchmarks.baselines.with_torch import normed, unit

CLASSES = 1000


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        outputs = 4 * width
        layers = unit(inputs, width, 1), unit(width, width, 3, stride), normed(width, outputs, 1)
        self.body = nn.Sequential(*layers)
        self.shortcut = nn.Identity() if inputs == outputs else normed(inputs, outputs, 1, stride)

    def forward(self, x):
        return torch.relu_(self.body(x).add_(self.shortcut(x)))


def resnet50():
    layers, inputs = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
            inputs = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES))


def main(device, batch, side, steps, backend, dtype):
    torch.backends.cudnn.benchmark = True
    net = resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), 0.001, 0.9, weight_decay=1e-4, fused=True)
    forward = net if backend == "none" else torch.compile(net, backend=backend)
    x = torch.randn(batch, 3, side, side, device=device).to(memory_format=torch.channels_last)
    y = torch.randint(CLASSES, (batch,), device=device)

    def run(count):
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast(device, getattr(torch, dtype)):
                loss = nn.functional.cross_entropy(forward(x), y)
            loss.backward()
            optimizer.step()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    run(min(steps, 10))
    print(sum(weight.numel() for weight in net.parameters()), batch * steps / run(steps))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), *sys.argv[5:])
