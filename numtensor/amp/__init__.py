"""Mixed precision: running chosen ops in a 16-bit float, and scaling a loss so that its gradients survive that."""

from numtensor.amp.autocast_mode import autocast, is_autocast_available
from numtensor.amp.custom_functions import custom_bwd, custom_fwd
from numtensor.amp.grad_scaler import GradScaler
from numtensor.base.namespaces import publish

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

publish(__name__)
