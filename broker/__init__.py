"""The aggregator: round logic, averaging, durable state and the embedded MQTT broker."""
