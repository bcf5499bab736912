"""A fleet's certificates, and a Mosquitto that holds each member to its own topics."""
