"""The one HTTP server, with its guards, for a device and for the aggregator."""
