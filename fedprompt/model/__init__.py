"""The compact prompted transformer. It needs torch and no model library."""
