"""Experiments on a cluster. The driver keeps the rounds, and workers compute their steps."""
