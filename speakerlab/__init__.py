"""speakerlab: text-dependent speaker verification.

`__init__.pyi` lists the public names. Each is imported on first use, so that commands start quickly.
"""

import lazy_loader

from speakerlab.support import provenance  # noqa: F401  (it notes the state of the source files at import)

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
