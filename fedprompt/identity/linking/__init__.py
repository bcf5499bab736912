"""Linking tracks into people: it gathers candidates from the store, for `matching` to weigh."""
