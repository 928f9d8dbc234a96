"""Capture synchronized frame sets from cameras, and store them as takes. Exports load lazily."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
