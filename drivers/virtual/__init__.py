"""The virtual array: simulated lenses, sensors and faults, with a known scene as ground truth."""
