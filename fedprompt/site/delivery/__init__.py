"""Delivering events to webhooks and MQTT topics, in order, through an outbox."""
