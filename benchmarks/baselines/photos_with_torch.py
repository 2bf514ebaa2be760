"""Whole jobs on class folders in PyTorch: read, train, validate and save.

Both jobs decode each photo once and keep it in memory, and neither writes checkpoints or a report.
"""

import math
import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn

SIDE, BATCH = 112, 32
MEAN, STD = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])[..., None, None]


def read(folder, resize):
    files, margin = sorted(folder.glob("*/*")), (resize - SIDE) // 2
    squares = [ImageOps.fit(Image.open(file).convert("RGB"), (resize, resize)) for file in files]
    pixels = np.stack([ImageOps.crop(square, margin) for square in squares])
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    # The permuted view is channels-last, the quicker layout on a CPU.
    return (torch.tensor(pixels).permute(0, 3, 1, 2) - MEAN) / STD, torch.tensor(labels)


def resnet(data, output, epochs):
    """timm's ResNet-18, fine-tuned by the best recipe that is known for these photos."""
    import timm

    (x, y), (x_held, y_held) = (read(data / name, SIDE) for name in ("train", "validation"))
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=int(y.max()) + 1)
    net = net.to(memory_format=torch.channels_last)
    body = [weight for name, weight in net.named_parameters() if not name.startswith("fc.")]
    groups = [{"params": body, "lr": 0.003}, {"params": net.fc.parameters(), "lr": 0.009}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.0001, fused=True)
    steps, warmup = epochs * math.ceil(len(y) / BATCH), len(y) // BATCH // 2

    def share(step):
        cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return (step + 1) / warmup if step < warmup else cosine

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
    for _ in range(epochs):
        net.train()
        for rows in torch.randperm(len(y)).split(BATCH):
            batch, flipped = x[rows], torch.rand(len(rows)) < 0.5
            batch[flipped] = batch[flipped].flip(3)
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(batch), y[rows], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        net.eval()
        with torch.inference_mode():
            report(torch.cat([net(batch) for batch in x_held.split(BATCH)]).argmax(1), y_held)
    torch.save(net.state_dict(), output / "model.pt")


def dinov2(data, output, _):
    """The automatic recipe: a frozen DINOv2-small, and logistic regression on its features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from transformers import Dinov2Model

    (x, y), (x_held, y_held) = (read(data / name, 128) for name in ("train", "validation"))
    net = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()

    @torch.inference_mode()
    def features(images):
        tokens = (net(batch).last_hidden_state for batch in images.split(BATCH))
        return torch.cat([torch.cat([each[:, 0], each[:, 1:].mean(1)], 1) for each in tokens])

    head = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 30)).fit(features(x), y)
    report(torch.tensor(head.predict(features(x_held))), y_held)
    torch.save(net.state_dict() | {"head": torch.tensor(head[1].coef_)}, output / "model.pt")


def report(predicted, labels):
    print(f"Validation-accuracy={(predicted == labels).float().mean():.6f}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    job, data, output, epochs = sys.argv[1:]
    {"resnet": resnet, "dinov2": dinov2}[job](Path(data), Path(output), int(epochs))
