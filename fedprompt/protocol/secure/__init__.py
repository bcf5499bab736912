"""Secure aggregation (Bonawitz et al., 2017). No module here knows of MQTT or of a clock."""
