"""The files that models and prompts are stored in. No torch."""
