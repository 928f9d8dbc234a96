"""The `dictionary` method: sparse coding of patches that the scene's geometry has aligned."""
