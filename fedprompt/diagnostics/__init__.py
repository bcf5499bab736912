"""Measuring an installation: its speed, its health, and its ids on scenes with truth."""
