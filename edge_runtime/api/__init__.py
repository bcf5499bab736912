"""The device's HTTP API."""
