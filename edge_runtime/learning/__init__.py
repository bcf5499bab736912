"""Tuning prompts on a device: its data, labels from tracks, batches and the tuning job."""
