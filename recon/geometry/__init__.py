"""The geometry stage: where the scene is, and what each camera sees of it from a new position."""
