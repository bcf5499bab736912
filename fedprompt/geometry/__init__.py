"""Shapes on a camera's picture: zones, counting lines, and regions to ignore. No I/O."""
