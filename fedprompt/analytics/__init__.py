"""How many people came, for how long, and by which way. It is given records, and reads no file."""
