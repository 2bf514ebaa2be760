"""The same networks in an eager PyTorch loop on a DataLoader."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks.baselines.work import CLASSES, DECAY, MOMENTUM, RATE, RESIZE, WORK, print_speed


def normed(inputs, outputs, size=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def unit(*shape):
    return nn.Sequential(normed(*shape), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(
            unit(inputs, outputs, 3, outputs // inputs), normed(outputs, outputs)
        )
        self.shortcut = nn.Identity() if inputs == outputs else normed(inputs, outputs, 1, 2)

    def forward(self, x):
        return torch.relu_(self.body(x) + self.shortcut(x))


def layers_of(network):
    if network == "mlp":
        hidden = [nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
        return [nn.Flatten(), *hidden, nn.Linear(64, CLASSES)]
    if network == "cnn":
        body = [unit(1, 16), nn.MaxPool2d(2), unit(16, 32), unit(32, 64), nn.MaxPool2d(2)]
        head = [nn.Flatten(), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, CLASSES)]
        return [*body, unit(64, 64), *head]
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    body = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), *map(Residual, widths, widths[1:])]
    return [*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES)]


class Photos(torch.utils.data.Dataset):
    """What torchvision's ImageFolder, Resize, RandomCrop, flip and ToTensor do, with Pillow."""

    def __init__(self, folder, side):
        self.files, self.side = sorted(folder.glob("*/*.jpg")), side

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")
        size = [round(length * RESIZE / min(image.size)) for length in image.size]
        left, top = (random.randint(0, length - self.side) for length in size)
        image = image.resize(size, Image.BILINEAR)
        image = image.crop((left, top, left + self.side, top + self.side))
        if random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return pixels, int(self.files[index].parent.name)


def main(network, folder):
    work, cores = WORK[network], len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    if work.from_jpeg:
        samples = Photos(folder / "photos", work.shape[1])
        options = {"num_workers": cores, "persistent_workers": True}
    else:
        data, options = np.load(folder / "data.npz"), {}
        x, y = torch.from_numpy(data["x"]) / 255, torch.from_numpy(data["y"]).long()
        samples = torch.utils.data.TensorDataset(x, y)
    loader = torch.utils.data.DataLoader(samples, work.batch, shuffle=True, **options)
    net = nn.Sequential(*layers_of(network))
    optimizer = torch.optim.SGD(net.parameters(), RATE, MOMENTUM, weight_decay=DECAY)

    def epoch():
        right = 0
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores := net(x), y).backward()
            optimizer.step()
            right += (scores.argmax(1) == y).sum().item()

    print_speed(work, epoch)


if __name__ == "__main__":
    main(sys.argv[2], Path(sys.argv[3]))
