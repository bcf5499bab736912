"""Who has been seen: stored, searched, shared, and forgotten."""
