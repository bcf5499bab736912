"""The demo: the real programs, as child processes, on two filmed days."""
