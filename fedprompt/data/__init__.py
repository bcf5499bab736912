"""Data sets of person crops: reading, splitting, sampling and augmenting. No torch."""
