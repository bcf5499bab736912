"""Drawn pedestrians that are lifelike enough for prompts to carry over to real people."""

from fedprompt.data.figures.camera import photograph
from fedprompt.data.figures.wardrobe import Figure, lookalike, random_figure

__all__ = ["Figure", "lookalike", "photograph", "random_figure"]
