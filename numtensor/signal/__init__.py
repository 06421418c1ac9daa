"""Signal processing, as in `torch.signal`."""

from numtensor.base.namespaces import publish
from numtensor.signal import windows

__all__ = ["windows"]

publish(__name__)
