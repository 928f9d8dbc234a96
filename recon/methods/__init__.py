"""Reconstruction methods. `registry` lists them, and each has one module or package here."""
