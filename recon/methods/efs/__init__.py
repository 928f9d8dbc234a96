"""The `efs` method: `network` and `training` are its `fast` quality, and the other modules its `best`."""
