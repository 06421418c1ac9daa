"""The modules and names that exist only because programs written for PyTorch import them.

A row gives a module, and for each source the names that it takes from there. Paths start below `torch`, sources below
`numtensor`, and "" is the top level. A source may go on to a class, as in ":Tensor". `new=old` renames, and `*` matches
the source's `__all__`. A row for one of numtensor's own modules adds to it. The packages above a module need no row.
"""

from __future__ import annotations

Row = dict[str, str]

_IN_PLACE = """
abs_ acos_ acosh_ addmv_ arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ asin_ asinh_ atan_ atanh_ ceil_ clamp_
clamp_max_ clamp_min_ clip_ conj_physical_ cos_ cosh_ deg2rad_ detach_ erf_ erfc_ exp2_ exp_ expm1_ fill_ fix_ floor_
frac_ gcd_ i0_ lcm_ ldexp_ log10_ log1p_ log2_ log_ logit_ nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ relu_
resize_as_ round_ rsqrt_ sigmoid_ sin_ sinc_ sinh_ sqrt_ square_ tan_ tanh_ trunc_ xlogy_ zero_
"""
_LAYERS = """
adaptive_avg_pool1d avg_pool1d bilinear celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
cosine_similarity hardshrink max_pool1d max_pool2d max_pool3d pairwise_distance pixel_shuffle pixel_unshuffle prelu
rms_norm selu threshold affine_grid_generator=affine_grid channel_shuffle native_channel_shuffle=channel_shuffle pdist
rrelu
"""
_LAYER_SPELLINGS = """
adaptive_max_pool1d=adaptive_max_pool1d_with_indices alpha_dropout binary_cross_entropy_with_logits celu_ conv_tbc
cosine_embedding_loss ctc_loss feature_alpha_dropout grid_sampler grid_sampler_2d=grid_sampler
grid_sampler_3d=grid_sampler hinge_embedding_loss instance_norm kl_div margin_ranking_loss max_pool1d_with_indices
poisson_nll_loss rrelu_ selu_ threshold_ triplet_margin_loss
"""
_FUNCTIONAL_SPELLINGS = """
adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices adaptive_max_pool3d_with_indices celu_ conv_tbc elu_
fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices hardtanh_ leaky_relu_ max_pool1d_with_indices
max_pool2d_with_indices max_pool3d_with_indices relu_ rrelu_ selu_ threshold_
"""
_INITIALISERS = (
    "constant dirac eye kaiming_normal kaiming_uniform normal orthogonal uniform xavier_normal xavier_uniform"
)
_SIZES = " ".join(f"_size_{rank}_t=IntOrInts" for rank in (1, 2, 3, 4, 5, 6, "any"))
_ABSENT_DEVICE = {"compat.internals": "is_available=false device_count=zero empty_cache=nothing manual_seed=nothing"}

_TOP_LEVEL: dict[str, Row] = {
    "": {
        ":Tensor": f"{_IN_PLACE} get_device is_inference",
        "autograd.anomaly": "is_anomaly_enabled set_anomaly_enabled=set_detect_anomaly",
        "backends": "get_float32_matmul_precision",
        "compat.annotations": "SymBool SymFloat SymInt sym_float=Float sym_int=Int",
        "compat.assertions": "_assert* _check*",
        "compat.casts": "_cast_*",
        "compat.foreach": "_foreach_*",
        "compat.internals": "_shape_as_tensor=shape_as_tensor newaxis typename layout sparse_coo sparse_csc sparse_csr "
        "sparse_bsc sparse_bsr uint16 uint32 uint64 float8_e4m3fn float8_e5m2 qint8 qint32 quint8 "
        "is_inference_mode_enabled=false has_lapack=yes has_mkl=no",
        "compat.layer_spellings": _LAYER_SPELLINGS,
        "compat.operators": "ops",
        "compat.recurrent_spellings": "gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell",
        "compat.scripting": "Future ScriptFunction ScriptModule",
        "compat.spellings": "batch_norm dropout embedding group_norm layer_norm",
        "compat.switches": "get_num_interop_threads set_flush_denormal set_num_interop_threads",
        "nn.functional": _LAYERS,
        "operations.samplers": "_sample_dirichlet=dirichlet_samples _standard_gamma=standard_gamma",
        "operations.segments": "_segment_reduce=segment_reduce",
        "tensor_api.storages": "Storage=TypedStorage TypedStorage UntypedStorage",
    },
    "_VF": {"compat.recurrent_spellings": "*", "compat.spellings": "dropout"},
    "_tensor": {"": "Tensor"},
    "_utils": {
        "compat.internals": "_element_size=element_size _flatten_dense_tensors=flatten_dense_tensors "
        "_unflatten_dense_tensors=unflatten_dense_tensors",
    },
    "_C": {
        "": "Generator Size TensorBase=Tensor _TensorBase=Tensor device dtype",
        "core.overriding.classes": "_disabled_torch_dispatch_impl=no_dispatch",
        "core.overriding.protocol": "_disabled_torch_function_impl=no_override "
        "_is_torch_function_mode_enabled=has_mode",
        "core.overriding.switches": "DisableTorchFunction DisableTorchFunctionSubclass "
        "_is_torch_function_enabled=asks_arguments",
        "overrides": "_has_torch_function=has_torch_function _has_torch_function_unary=has_torch_function_unary "
        "_has_torch_function_variadic=has_torch_function_variadic",
        "compat.internals": "DispatchKey DispatchKeySet _are_functorch_transforms_active=are_transforms_active "
        "_get_tracing_state=nothing _log_api_usage_once=nothing _TensorMeta=TensorMeta",
    },
    "_C._functorch": {"compat.internals": "is_functorch_wrapped_tensor=is_wrapped_by_transform"},
    "_C._nn": {"compat.internals": "_parse_to=parse_to"},
    "_functorch": {"func": "*", "compat.functional_modules": "*"},
    "_functorch.experimental": {"func": "functionalize hessian jacfwd jvp"},
    "_functorch.experimental.control_flow": {"": "cond", "compat.control_flow": "map=map_rows"},
    "functional": {
        "": "atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes broadcast_tensors cartesian_prod cdist "
        "einsum istft meshgrid norm split stft tensordot unique Tensor",
    },
    "library": {"compat.operators": "*"},
    "multiprocessing": {"compat.processes": "*"},
    "multiprocessing.spawn": {
        "compat.processes": "ProcessContext ProcessException ProcessExitedException ProcessRaisedException spawn "
        "start_processes",
    },
    "quasirandom": {"compat.quasirandom": "SobolEngine"},
    "random": {
        "": "default_generator get_rng_state initial_seed manual_seed seed set_rng_state",
        "compat.random_states": "fork_rng",
    },
    "storage": {"tensor_api.storages": "TypedStorage UntypedStorage"},
    "torch_version": {"compat.version": "TorchVersion __version__"},
    "types": {
        "": "Tensor _device=device _dtype=dtype _layout=layout",
        "compat.annotations": "Device FileLike Number _TensorOrTensors=TensorOrTensors _bool=Bool _float=Float "
        "_int=Int _size=Sizes",
    },
    "version": {"compat.version": "*"},
}

_COMPILERS: dict[str, Row] = {
    "_dynamo": {"compat.compiling": "* OptimizedModule graph_break mark_dynamic mark_static=mark_dynamic"},
    "_dynamo.config": {"compat.compiler_settings": "*"},
    "_dynamo.eval_frame": {"compat.compiling": "OptimizedModule"},
    "_dynamo.utils": {"compat.compiling": "is_compile_supported"},
    "_higher_order_ops": {"": "cond while_loop", "compat.control_flow": "scan map=map_rows"},
    "_higher_order_ops.cond": {"": "cond"},
    "_higher_order_ops.map": {"compat.control_flow": "map=map_rows"},
    "_higher_order_ops.scan": {"compat.control_flow": "scan"},
    "_higher_order_ops.while_loop": {"": "while_loop"},
    "_inductor": {"compat.compiling": "list_mode_options list_options"},
    "_inductor.config": {"compat.compiler_settings": "coordinate_descent_tuning fx_graph_cache max_autotune"},
    "_jit_internal": {
        "compat.scripting": "Final Future _copy_to_script_wrapper=unchanged _overload_method=unchanged export ignore "
        "is_scripting unused",
    },
    "compiler": {"": "compile", "compat.compiling": "*"},
    "fx": {"compat.scripting": "wrap=unchanged"},
    "fx._symbolic_trace": {"compat.scripting": "wrap=unchanged", "compat.internals": "is_fx_tracing=false"},
    "jit": {"compat.scripting": "* _overload=unchanged _overload_method=unchanged _script_if_tracing=unchanged"},
    "jit.annotations": {
        "compat.scripting": "BroadcastingList1=BroadcastingList BroadcastingList2=BroadcastingList "
        "BroadcastingList3=BroadcastingList",
        "compat.annotations:typing": "Dict List Optional Tuple",
    },
    "onnx": {"compat.internals": "is_in_onnx_export=false register_custom_op_symbolic=nothing"},
    "onnx.operators": {"compat.internals": "shape_as_tensor"},
    "onnx.symbolic_helper": {"compat.scripting": "parse_args=marker"},
    "utils.cpp_extension": {"compat.internals": "CUDA_HOME=absent ROCM_HOME=absent"},
}

_DEVICES: dict[str, Row] = {
    "backends.cpu": {"compat.internals": "get_cpu_capability=baseline_cpu"},
    "backends.cuda": {"cuda": "is_built=is_available"},
    "backends.cudnn": {"compat.internals": "version=nothing"},
    "backends.mkl": {"compat.internals": "is_available=false"},
    "backends.mkldnn": {"compat.internals": "is_available=false enabled=no"},
    "backends.mps": {"compat.internals": "is_built=false"},
    "backends.opt_einsum": {"compat.internals": "is_available=false enabled=no"},
    "cpu": {"compat.internals": "is_available=true synchronize=nothing"},
    "cuda": {
        "": "OutOfMemoryError",
        "compat.random_states": "get_rng_state=get_gpu_state get_rng_state_all=get_gpu_states "
        "set_rng_state=set_gpu_state set_rng_state_all=set_gpu_states",
        "compat.streams": "Event Stream current_stream default_stream device init is_initialized stream",
        "compat.internals": "ipc_collect=nothing is_current_stream_capturing=false",
    },
    "cuda.nvtx": {
        "compat.internals": "mark=nothing range_pop=nothing range_push=nothing",
        "compat.labels": "range=nvtx_range",
    },
    "distributed": {
        "compat.internals": "GroupMember=ProcessGroups group=ProcessGroups is_gloo_available=false "
        "is_nccl_available=false is_torchelastic_launched=false",
        "distributed": "is_mpi_available=is_available",
    },
    "distributed.constants": {"compat.internals": "default_pg_timeout"},
    "distributed.distributed_c10d": {"distributed": "*"},
    "mps": _ABSENT_DEVICE,
    "mtia": _ABSENT_DEVICE,
    "xpu": _ABSENT_DEVICE,
}

_TRAINING: dict[str, Row] = {
    "autograd.profiler": {"compat.labels": "record_function"},
    "hub": {"hub.cache": "HASH_REGEX _get_torch_home=torch_home urlparse", "hub.progress": "tqdm=progress_bar"},
    "nn.attention": {"compat.attention_kernels": "SDPBackend sdpa_kernel"},
    "nn.common_types": {
        "compat.annotations": f"{_SIZES} _size_any_opt_t=OptionalIntOrInts _size_2_opt_t=OptionalIntOrInts "
        "_size_3_opt_t=OptionalIntOrInts _ratio_2_t=FloatOrFloats _ratio_3_t=FloatOrFloats _ratio_any_t=FloatOrFloats",
    },
    "nn.functional": {
        "": "Tensor",
        "compat.layer_spellings": _FUNCTIONAL_SPELLINGS,
        "nn.functional": "native_channel_shuffle=channel_shuffle",
        "compat.spellings": "upsample upsample_bilinear upsample_nearest",
    },
    "nn.grad": {"compat.convolution_gradients": "*"},
    "nn.init": {"nn.init": " ".join(f"{name}={name}_" for name in _INITIALISERS.split())},
    "nn.modules.utils": {"compat.module_helpers": "*"},
    "nn.parameter": {"nn.uninitialized": "UninitializedBuffer UninitializedParameter UninitializedTensorMixin is_lazy"},
    "nn.utils": {"nn.utils": "clip_grad_norm=clip_grad_norm_", "compat.fusion": "fuse_*"},
    "nn.utils.fusion": {"compat.fusion": "*"},
    "nn.utils.stateless": {"nn.stateless": "functional_call _reparametrize_module=holding"},
    "optim.lr_scheduler": {
        "optim": "Optimizer",
        "compat.optimizers": "_warn_get_lr_called_within_step=warn_of_direct_get_lr",
    },
    "optim.optimizer": {
        "compat.optimizers": "_use_grad_for_differentiable=recorded_if_differentiable _get_value=number_of "
        "_default_to_fused_or_foreach=neither_fused_nor_foreach _get_scalar_dtype=scalar_dtype "
        "_view_as_real=replace_by_real_views",
        "compat.annotations": "ParamsT=Parameters _params_t=Parameters StateDict",
        "optim.hooks": "_global_optimizer_post_hooks _global_optimizer_pre_hooks register_optimizer_step_post_hook "
        "register_optimizer_step_pre_hook",
    },
    "profiler": {"compat.labels": "ProfilerActivity record_function", "compat.internals": "kineto_available=false"},
    "serialization": {"compat.annotations": "FILE_LIKE=FileLike MAP_LOCATION=MapLocation"},
    "utils._foreach_utils": {
        "compat.optimizers": "_group_tensors_by_device_and_dtype=grouped_by_device_and_dtype "
        "_has_foreach_support=has_foreach_support _device_has_foreach_support=device_has_foreach_support "
        "_get_foreach_kernels_supported_devices=devices_with_list_kernels "
        "_get_fused_kernels_supported_devices=devices_with_list_kernels",
    },
    "utils._pytree": {"compat.trees": "*"},
    "utils.data.dataloader": {
        "utils.data": "Dataset Sampler get_worker_info",
        "utils.data.dataloader": "_BaseDataLoaderIter=_Epoch _DatasetKind=DatasetKind "
        "_MultiProcessingDataLoaderIter=_ParallelEpoch",
        "compat.annotations": "_collate_fn_t=Collate _worker_init_fn_t=WorkerInit",
    },
    "utils.data.dataset": {"": "Tensor", "utils.data.dataset": "T_co=T _T_co=T"},
    "utils.dlpack": {"": "from_dlpack", "interop.dlpack": "to_dlpack=to_capsule"},
    "utils.model_zoo": {"hub": "load_url=load_state_dict_from_url", "hub.progress": "tqdm=progress_bar"},
    "utils.hooks": {"history.leaves": "RemovableHandle"},
}

TABLES = (_TOP_LEVEL, _COMPILERS, _DEVICES, _TRAINING)
