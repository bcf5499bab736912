"""The demo: the real programs, as child processes, on a synthetic shop."""
