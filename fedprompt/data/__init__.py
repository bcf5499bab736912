"""Data sets of people or of classes: reading, splitting, sampling and augmenting. No torch."""
