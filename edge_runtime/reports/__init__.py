"""How many people came, for how long, and by which way."""
