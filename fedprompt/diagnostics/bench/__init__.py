"""`fedprompt bench`: the speed and memory of serving and tuning on this machine."""
