"""What the methods that classify share. This is not a method itself."""
