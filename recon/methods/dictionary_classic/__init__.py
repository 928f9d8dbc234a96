"""`dictionary-classic`: dense views by sparse coding of 4-D patches (see `recon.coding` for the paper)."""
