"""From cameras to ids: decode, detect, track, identify, and write it out."""

import warnings

# We use only the parts of supervision that need no OpenCV.
warnings.filterwarnings("ignore", "OpenCV .* is not installed", module="supervision")
