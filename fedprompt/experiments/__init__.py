"""`fedprompt simulate`: methods compared with the fleet's own code, and no MQTT."""
