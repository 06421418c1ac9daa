"""An eager tensor library on Numba, with PyTorch's API, derivatives of any order and vmap."""

# The ops are not listed here: each is exported by its own declaration. All that is imported or assigned is public too.
# ruff: noqa: E402, F401

from numtensor.base.first_use import load_without_collecting as _load

_methods = _load("numtensor.tensor_api.methods")  # it attaches Tensor's methods, and brings in most of what follows

from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from numtensor import autograd
from numtensor.autograd.modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from numtensor.base.dtypes import RefusedDtype as _Refused
from numtensor.base.dtypes import (
    bfloat16,
    bool,
    complex64,
    complex128,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
)
from numtensor.base.layout import Size
from numtensor.base.memory_formats import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    memory_format,
    preserve_format,
    strided,
)
from numtensor.base.namespaces import publish as _publish
from numtensor.core.devices import device, get_default_device, set_default_device
from numtensor.core.tensor import Tensor
from numtensor.errors import OutOfMemoryError
from numtensor.interop.dlpack import from_dlpack
from numtensor.interop.exchange import from_numpy
from numtensor.kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from numtensor.migrations.pickles import add_moved_modules as _add_moved_modules
from numtensor.operations.creation import get_default_dtype, set_default_dtype
from numtensor.operations.declaring.declaration import ops_in as _ops_in
from numtensor.operations.printing import set_printoptions
from numtensor.operations.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from numtensor.tensor_api.legacy import is_tensor, set_default_tensor_type
from numtensor.tensor_api.legacy import tensor_types as _tensor_types

if _TYPE_CHECKING:  # each is imported on first use
    from numtensor import cuda, return_types
    from numtensor.transforms.vmap import vmap

__version__ = "0.1.0"

_add_moved_modules()

float = float32
double = float64
short = int16
int = int32
long = int64
half = float16
cfloat = complex64
cdouble = complex128
chalf = complex32 = _Refused("complex32")
BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = _tensor_types("cpu")[:6]
FloatTensor, DoubleTensor, HalfTensor, BFloat16Tensor = _tensor_types("cpu")[6:10]

# These are imported on first use, from the module given here, so that a program pays only for what it needs.
_DEFERRED = {
    **{name: f"numtensor.{name}" for name in ("distributions", "fft", "signal", "special", "overrides")},
    **{name: f"numtensor.{name}" for name in ("backends", "cpu", "func", "linalg", "nn", "optim", "profiler")},
    **{name: f"numtensor.{name}" for name in ("amp", "distributed", "hub", "serialization", "testing", "utils")},
    **dict.fromkeys(
        (
            "autocast", "clear_autocast_cache", "get_autocast_cpu_dtype", "get_autocast_dtype",
            "get_autocast_gpu_dtype", "is_autocast_cache_enabled", "is_autocast_cpu_enabled", "is_autocast_enabled",
            "set_autocast_cache_enabled", "set_autocast_dtype", "set_autocast_enabled",
        ),
        "numtensor.amp.autocast_mode",
    ),
    **dict.fromkeys(
        (
            "are_deterministic_algorithms_enabled", "get_deterministic_debug_mode",
            "is_deterministic_algorithms_warn_only_enabled", "set_deterministic_debug_mode",
            "use_deterministic_algorithms",
        ),
        "numtensor.compat.switches",
    ),
    "GradScaler": "numtensor.amp",
    "accelerator": "numtensor.accelerator",
    "compile": "numtensor.compilation.compiled",
    "cond": "numtensor.control.branching",
    "custom_op": "numtensor.userops.custom_op.decorator",
    "elementwise": "numtensor.userops.elementwise.decorator",
    "install_as_torch": "numtensor.compat.aliasing",
    "load": "numtensor.serialization",
    "save": "numtensor.serialization",
    "set_float32_matmul_precision": "numtensor.backends",
    "while_loop": "numtensor.control.looping",
}  # fmt: skip

_publish(__name__, _ops_in("numtensor"), _DEFERRED)
