"""Seeing a fleet: one snapshot, shown by `fedprompt status`, the page and the metrics."""
