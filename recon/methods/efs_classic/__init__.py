"""`efs-classic`: dense views by completing the Epipolar Focus Spectrum (see `recon.spectrum`)."""
