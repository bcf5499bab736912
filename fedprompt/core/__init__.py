"""What every side shares: files, messages, preprocessing, metrics and errors. No torch."""
