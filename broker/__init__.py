"""The aggregator, and not an MQTT broker. `app` builds it, and `aggregator` is its round loop."""
