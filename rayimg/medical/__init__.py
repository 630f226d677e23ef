"""What medical images have beyond pixels: tags, series and geometry."""
