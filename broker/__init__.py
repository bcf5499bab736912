"""The aggregator: `app` builds it from a `config`, and `aggregator` is its loop."""
