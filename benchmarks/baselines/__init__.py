"""What fedprompt's speed is compared with: other networks, eager torch and the processor's peak."""
