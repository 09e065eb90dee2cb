"""Phase response curves: the advance of the next spike per unit of charge, at each phase."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
