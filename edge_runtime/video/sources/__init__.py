"""Frames from files, streams and local cameras. `opening.py` makes a `Source` of an `Origin`."""
