"""What a site offers on top of its people: the API, the console, and delivery of events."""
