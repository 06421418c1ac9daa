"""Special functions, with the signatures of `torch.special`."""

# The ops of this namespace are exported by their declarations. The imports add those that it shares with the top level.
# ruff: noqa: F401

from numtensor.base.namespaces import publish as _publish
from numtensor.operations.arithmetic import xlogy
from numtensor.operations.declaring.declaration import ops_in as _ops_in
from numtensor.operations.elementary import erf, erfc, exp2, expm1, log1p, logit, round, sinc
from numtensor.operations.elementary import sigmoid as expit
from numtensor.operations.statistics import log_softmax, logsumexp, softmax

_publish(__name__, _ops_in("special"))
