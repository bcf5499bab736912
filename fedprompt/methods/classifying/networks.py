"""Image graphs that several methods export."""

from torch import Tensor, nn

from fedprompt.model.vit import VisionTransformer


class Unprompted(nn.Module):
    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(images)


class ShallowPrompted(nn.Module):
    """Prompts join the tokens once, before the first block."""

    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor, prompts: Tensor, mask: Tensor | None = None) -> Tensor:
        tokens = self.backbone.tokenise_with(images, prompts)  # (B, T+P, D)
        for index in range(len(self.backbone.blocks)):
            tokens = self.backbone.run_block(index, tokens, mask)
        return self.backbone.pool(tokens)
