"""Whole fleets on one machine, wired from the real parts: the demo, experiments, the benchmark."""
