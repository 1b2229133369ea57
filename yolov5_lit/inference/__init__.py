"""Running trained weights on images."""
