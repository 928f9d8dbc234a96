"""What every package needs: errors, progress, image files, safe storage and board descriptions."""
