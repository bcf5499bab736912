"""Backbones from timm, open_clip, transformers and checkpoints."""
