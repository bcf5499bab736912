"""What programs say to each other: MQTT, the messages of rounds, and secure aggregation."""
