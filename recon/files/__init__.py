"""Light fields to and from files."""

from recon.files.hints import Hints, LoadResult
from recon.files.native import save
from recon.files.reader import load, read

__all__ = ["Hints", "LoadResult", "load", "read", "save"]
