"""The rules of a round, the coordinator that drives it, and aggregation."""
