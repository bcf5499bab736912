"""Who is who. `service.py` is the only way in, and `access.py` finds the service of a file."""
