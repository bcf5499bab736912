"""From cameras to ids: decode, detect, track, identify, and write it out."""
