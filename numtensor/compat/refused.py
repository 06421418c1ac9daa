"""The names of features that numtensor lacks, which libraries import even in a program that never uses them.

Each becomes a class of `refusals`, which can be imported, subclassed and given to `isinstance`, and raises when called.
"""

_FSDP_OPTIONS = (
    "BackwardPrefetch CPUOffload FullOptimStateDictConfig FullStateDictConfig MixedPrecision "
    "ShardedOptimStateDictConfig ShardedStateDictConfig ShardingStrategy StateDictType"
)
_FSDP = f"{_FSDP_OPTIONS} FullyShardedDataParallel OptimStateKeyType"
_COMPOSABLE_FSDP = "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy OffloadPolicy fully_shard"
_SHARDED_TENSORS = "DTensor DeviceMesh Partial Placement Replicate Shard distribute_module distribute_tensor"
_QUANTISATION = (
    "DeQuantStub QConfig QuantStub convert fuse_modules get_default_qat_qconfig get_default_qconfig "
    "prepare prepare_qat quantize_dynamic"
)

# For each reason, the modules as in `paths`, with their names.
REFUSED: dict[str, dict[str, str]] = {
    "numtensor has no torch.fx. func.make_graph shows the ops of a function, and compile speeds it up": {
        "fx": "Graph GraphModule Interpreter Node Proxy Tracer Transformer replace_pattern symbolic_trace",
        "fx.experimental.proxy_tensor": "make_fx",
        "fx.graph": "Graph",
        "fx.graph_module": "GraphModule _CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY _copy_attr",
        "fx.node": "Argument Node Target map_arg",
        "fx.proxy": "GraphAppendingTracer Proxy TraceError",
        "_functorch": "make_fx",
        "_functorch.compile": "aot_function aot_module memory_efficient_fusion",
    },
    "numtensor does not export models. Save a state_dict(), and export it with PyTorch": {
        "": "PyTorchFileReader",
        "export": "Dim ExportedProgram export load save",
        "jit": "load save",
        "onnx": "ONNXProgram export",
        "onnx.symbolic_opset11": "select squeeze unsqueeze",
    },
    "numtensor does not shard models or tensors. Use nn.parallel.DistributedDataParallel": {
        "distributed": "DeviceMesh init_device_mesh",
        "distributed._composable.fsdp": _COMPOSABLE_FSDP,
        "distributed._tensor": _SHARDED_TENSORS,
        "distributed._tensor.experimental": "implicit_replication",
        "distributed.algorithms.join": "Join Joinable",
        "distributed.algorithms.model_averaging.averagers": "ModelAverager PeriodicModelAverager",
        "distributed.device_mesh": "DeviceMesh init_device_mesh",
        "distributed.fsdp": f"{_FSDP} {_COMPOSABLE_FSDP}",
        "distributed.fsdp.api": _FSDP_OPTIONS,
        "distributed.fsdp.fully_sharded_data_parallel": _FSDP,
        "distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
        "distributed.fsdp.wrap": "ModuleWrapPolicy enable_wrap size_based_auto_wrap_policy "
        "transformer_auto_wrap_policy",
        "distributed.optim": "DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer",
        "distributed.tensor": _SHARDED_TENSORS,
        "distributed.tensor.experimental": "implicit_replication",
    },
    "numtensor has one process group, of all ranks. Leave out group=": {
        "distributed": "ProcessGroup new_group",
        "distributed.distributed_c10d": "ProcessGroup new_group",
    },
    "numtensor cannot build or run PyTorch's C++ extensions. Write the kernel with numtensor.custom_op": {
        "_C": "_ExcludeDispatchKeyGuard",
        "_custom_ops": "get_ctx",
        "library": "get_ctx",
        "utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load load_inline",
    },
    "numtensor has no ATen operators, and so no __torch_dispatch__. Use overrides.TorchFunctionMode": {
        "utils._python_dispatch": "TorchDispatchMode return_and_correct_aliasing",
    },
    "numtensor has no sparse tensors. Use dense ones, index_add, or scipy.sparse": {
        "": "dsmm hspmm smm sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor sparse_coo_tensor "
        "sparse_csc_tensor sparse_csr_tensor spmm",
        "sparse": "BFloat16Tensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor "
        "ShortTensor addmm log_softmax mm sampled_addmm softmax spdiags sum",
    },
    "numtensor has no quantised tensors. bfloat16 halves the memory of a model": {
        "": "quantize_per_channel quantize_per_tensor",
        "ao.nn.quantized": "FloatFunctional",
        "ao.quantization": f"{_QUANTISATION} fuse_modules_qat",
        "nn.quantized": "FloatFunctional",
        "quantization": _QUANTISATION,
    },
    "numtensor runs no code that it downloads. Install the repository, and use hub.load_state_dict_from_url": {
        "hub": "help list load",
    },
    "numtensor's profiler is numtensor.profiler.profile(), which takes no arguments": {
        "autograd.profiler": "EventList emit_nvtx profile",
        "profiler": "ProfilerAction schedule tensorboard_trace_handler",
        "utils.flop_counter": "FlopCounterMode",
    },
}
