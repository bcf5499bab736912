"""The wire: broker addresses, topics, messages, chunks and the connection itself."""
