"""`fedprompt doctor --full`: proving a machine by running a device's own code on it."""
