"""OSNet (Zhou et al. 2019), the usual small ReID network. It is here only to be timed."""

from torch import Tensor, nn

_WIDTHS = (64, 256, 384, 512)  # of the stem and the three stages, in OSNet x1.0
_FEATURE_WIDTH = 512
_STREAMS = 4
_BOTTLENECK_REDUCTION = 4
_GATE_REDUCTION = 16


class OmniScaleBlock(nn.Module):
    """Four streams, of one to four light convolutions, that one gate weighs and adds up."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        inner = outputs // _BOTTLENECK_REDUCTION
        self.narrow = nn.Sequential(_pointwise(inputs, inner), nn.ReLU())
        self.streams = nn.ModuleList(
            nn.Sequential(*(_light_convolution(inner) for _ in range(length)))
            for length in range(1, _STREAMS + 1)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(inner, inner // _GATE_REDUCTION, 1),
            nn.ReLU(),
            nn.Conv2d(inner // _GATE_REDUCTION, inner, 1),
            nn.Sigmoid(),
        )
        self.widen = _pointwise(inner, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else _pointwise(inputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        narrowed = self.narrow(maps)
        scales = [stream(narrowed) for stream in self.streams]
        first, *others = (scale * self.gate(scale) for scale in scales)
        return (self.widen(sum(others, first)) + self.shortcut(maps)).relu()


def osnet(scale: float) -> nn.Module:
    """With random weights. `scale` is the width multiplier, as in "x0.25"."""
    stem, *stages = (round(scale * width) for width in _WIDTHS)
    layers: list[nn.Module] = [
        nn.Conv2d(3, stem, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(stem),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
    ]
    for inputs, outputs in zip([stem, *stages], stages, strict=False):
        layers += [OmniScaleBlock(inputs, outputs), OmniScaleBlock(outputs, outputs)]
        layers += [_pointwise(outputs, outputs), nn.ReLU()]
        layers.append(nn.AdaptiveAvgPool2d(1) if outputs == stages[-1] else nn.AvgPool2d(2))
    head = nn.Linear(stages[-1], _FEATURE_WIDTH), nn.BatchNorm1d(_FEATURE_WIDTH), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), *head)


def _pointwise(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def _light_convolution(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(width, width, 1, bias=False),
        nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
    )
