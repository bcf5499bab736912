"""`fedprompt simulate`: methods compared on one machine, with the fleet's own code and no MQTT."""
