"""Scenes with known truth for several cameras, and scores against such truth."""
