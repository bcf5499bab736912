"""What the cameras report, as typed events, and the sinks that write them out."""
