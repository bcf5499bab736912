"""Who is who: the stored sightings, their index, and association. No thread, model or network."""
