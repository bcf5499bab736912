"""A device's side of a site: sending its tracks, following its prompts, and answering it."""
