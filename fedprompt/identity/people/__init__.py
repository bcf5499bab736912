"""What users and other devices see of people, and say about them."""
