"""Images by camera and frame, from a take, image files, videos or light-field files, behind one interface."""

import lazy_loader

# Only the module that imports torch is deferred.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
