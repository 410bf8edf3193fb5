"""The zoo's networks that no library supplies, in PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class _C2f(nn.Module):
    """Half of the channels go through a row of bottlenecks, and every result on the way is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _conv(inputs, outputs), _conv((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth))

    def forward(self, x):
        kept = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            kept.append(kept[-1] + block(kept[-1]) if self.residual else block(kept[-1]))
        return self.last(torch.cat(kept, 1))


def _heads(width: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(_conv(inputs, width, 3), _conv(width, width, 3), nn.Conv2d(width, width, 1))
        for inputs in (64, 128, 256)
    )


class Detector(nn.Module):
    """YOLOv8n's architecture and its decoding of boxes, without non-maximum suppression."""

    def __init__(self) -> None:
        super().__init__()
        stem = _conv(3, 16, 3, 2), _conv(16, 32, 3, 2), _C2f(32, 32)
        self.p3 = nn.Sequential(*stem, _conv(32, 64, 3, 2), _C2f(64, 64, 2))
        self.p4 = nn.Sequential(_conv(64, 128, 3, 2), _C2f(128, 128, 2))
        self.p5 = nn.Sequential(_conv(128, 256, 3, 2), _C2f(256, 256), _conv(256, 128))
        self.pyramid, self.down3, self.down4 = _conv(512, 256), _conv(64, 64, 3, 2), _conv(128, 128, 3, 2)
        widths = (384, 128), (192, 64), (192, 128), (384, 256)
        self.neck = nn.ModuleList(_C2f(*pair, residual=False) for pair in widths)
        self.boxes, self.classes = _heads(64), _heads(80)
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(16.0).view(1, 16, 1, 1)

    def levels(self, x):
        p3 = self.p3(x)
        p4 = self.p4(p3)
        pooled = [self.p5(p4)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        p5 = self.pyramid(torch.cat(pooled, 1))
        up4 = self.neck[0](torch.cat([F.interpolate(p5, scale_factor=2.0), p4], 1))
        fine = self.neck[1](torch.cat([F.interpolate(up4, scale_factor=2.0), p3], 1))
        middle = self.neck[2](torch.cat([self.down3(fine), up4], 1))
        return fine, middle, self.neck[3](torch.cat([self.down4(middle), p5], 1))

    def forward(self, x):
        heads, centres, strides = [], [], []
        for level, boxes, classes, stride in zip(self.levels(x), self.boxes, self.classes, (8.0, 16.0, 32.0)):
            batch, _, height, width = level.shape
            heads.append(torch.cat([boxes(level), classes(level)], 1).view(batch, 144, -1))
            axes = (torch.arange(size, dtype=x.dtype) + 0.5 for size in (height, width))
            rows, columns = torch.meshgrid(*axes, indexing="ij")
            centres.append(torch.stack([columns, rows]).view(2, -1))
            strides.append(torch.full((1, height * width), stride))
        bins, scores = torch.cat(heads, 2).split([64, 80], 1)
        distances = self.expectation(bins.view(batch, 4, 16, -1).transpose(2, 1).softmax(1)).view(batch, 4, -1)
        before, after = distances.chunk(2, 1)
        start, end = torch.cat(centres, 1) - before, torch.cat(centres, 1) + after
        boxes = torch.cat([(start + end) / 2, end - start], 1) * torch.cat(strides, 1)
        return torch.cat([boxes, scores.sigmoid()], 1)


def _double_conv(inputs: int, outputs: int) -> nn.Sequential:
    first = nn.Conv2d(inputs, outputs, 3, padding=1), nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU()
    return nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())


class _Level(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down, self.merge = _double_conv(inputs, width), _double_conv(2 * width, width)
        inner = (_Level if width < 64 else _double_conv)(width, 2 * width)
        self.inner = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2))

    def forward(self, x):
        x = self.down(x)
        return self.merge(torch.cat([x, self.inner(x)], 1))


def unet() -> nn.Sequential:
    return nn.Sequential(_Level(3, 16), nn.Conv2d(16, 4, 1))


class Tagger(nn.Module):
    """Two bidirectional LSTM layers that label each token."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(20000, 128), nn.Linear(256, 9)
        self.lstm = nn.LSTM(128, 128, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])
