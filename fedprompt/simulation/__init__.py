"""Fleets on one machine, from the real parts: the demo, experiments, scenes, benchmarks."""
