"""What every part shares: errors, files, config, images and workers. No torch."""
