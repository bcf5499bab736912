"""From cameras to ids: decode, detect, track, pick crops, embed, associate. See `pipeline.py`."""
