# Generated from the sources by `python -m tests.support.api_files`. Do not edit.
"""The module that has each name which loads on first use: the ops by owner, and the other names by namespace."""

OPS: dict[str, dict[str, str]] = {
    "Tensor": {
        "numtensor.operations.arithmetic":
            "add add_ addcdiv addcdiv_ addcmul addcmul_ arctan2 arctan2_ atan2 atan2_ bitwise_left_shift bitwise_left_shift_ bitwise_right_shift bitwise_right_shift_ clamp clamp_ clamp_max clamp_max_ clamp_min clamp_min_ clip clip_ div div_ divide divide_ float_power float_power_ floor_divide floor_divide_ fmax fmin fmod fmod_ gcd gcd_ heaviside heaviside_ hypot hypot_ lcm lcm_ lerp lerp_ logaddexp logaddexp2 maximum minimum mul mul_ multiply multiply_ pow pow_ remainder remainder_ sub sub_ subtract subtract_ true_divide true_divide_ xlogy xlogy_",
        "numtensor.operations.buffers":
            "dim_order resize_ resize_as_",
        "numtensor.operations.complex":
            "adjoint angle conj conj_physical conj_physical_ is_conj is_neg isreal resolve_conj resolve_neg sgn sgn_",
        "numtensor.operations.conversion":
            "bfloat16 bool byte cdouble cfloat char clone contiguous cpu cuda detach double float half int item long numpy short to to_numpy tolist type_as",
        "numtensor.operations.covariance":
            "corrcoef cov",
        "numtensor.operations.creation":
            "new_empty new_full new_ones new_tensor new_zeros",
        "numtensor.operations.elementary":
            "abs abs_ absolute absolute_ acos acos_ acosh acosh_ arccos arccos_ arccosh arccosh_ arcsin arcsin_ arcsinh arcsinh_ arctan arctan_ arctanh arctanh_ asin asin_ asinh asinh_ atan atan_ atanh atanh_ ceil ceil_ cos cos_ cosh cosh_ deg2rad deg2rad_ erf erf_ erfc erfc_ exp exp2 exp2_ exp_ expm1 expm1_ fix fix_ floor floor_ frac frac_ log log10 log10_ log1p log1p_ log2 log2_ log_ logit logit_ nan_to_num nan_to_num_ neg neg_ negative negative_ positive rad2deg rad2deg_ reciprocal reciprocal_ relu relu_ round round_ rsqrt rsqrt_ sigmoid sigmoid_ sign sign_ sin sin_ sinc sinc_ sinh sinh_ sqrt sqrt_ square square_ tan tan_ tanh tanh_ trunc trunc_",
        "numtensor.operations.gamma":
            "digamma digamma_ erfinv erfinv_ i0 i0_ igamma igamma_ igammac igammac_ lgamma lgamma_ mvlgamma mvlgamma_ polygamma polygamma_",
        "numtensor.operations.geometry":
            "cross dist renorm renorm_",
        "numtensor.operations.histograms":
            "bincount histc histogram",
        "numtensor.operations.indexing":
            "gather index_add index_add_ index_copy index_copy_ index_fill index_fill_ index_reduce index_reduce_ index_select masked_scatter masked_scatter_ masked_select put put_ repeat_interleave scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_ take take_along_dim",
        "numtensor.operations.inplace":
            "apply_ copy_ fill_ map_ zero_",
        "numtensor.operations.joining":
            "flip repeat roll tile",
        "numtensor.operations.linalg_spellings":
            "cholesky cholesky_inverse cholesky_solve geqrf logdet lu lu_solve matrix_exp matrix_power orgqr ormqr pinverse qr svd triangular_solve",
        "numtensor.operations.logic":
            "allclose bitwise_and bitwise_and_ bitwise_not bitwise_not_ bitwise_or bitwise_or_ bitwise_xor bitwise_xor_ eq eq_ equal ge ge_ greater greater_ greater_equal greater_equal_ gt gt_ isclose isfinite isinf isnan isneginf isposinf le le_ less less_ less_equal less_equal_ logical_and logical_and_ logical_not logical_not_ logical_or logical_or_ logical_xor logical_xor_ lt lt_ masked_fill masked_fill_ ne ne_ not_equal not_equal_ where",
        "numtensor.operations.matrices":
            "diag diag_embed diagflat diagonal_scatter fill_diagonal_ kron select_scatter slice_scatter trace tril tril_ triu triu_",
        "numtensor.operations.numpy_shapes":
            "dsplit fliplr flipud hsplit rot90 vsplit",
        "numtensor.operations.order_statistics":
            "kthvalue median mode nanmedian nanquantile quantile",
        "numtensor.operations.products":
            "addbmm addbmm_ addmm addmm_ addmv addmv_ addr addr_ baddbmm baddbmm_ bmm dot ger inner matmul mm mv outer vdot",
        "numtensor.operations.queries":
            "is_nonzero is_same_size is_signed",
        "numtensor.operations.random":
            "bernoulli bernoulli_ exponential_ multinomial normal_ random_ uniform_",
        "numtensor.operations.reductions":
            "all amax amin aminmax any argmax argmin count_nonzero cummax cummin cumprod cumprod_ cumsum cumsum_ diff logcumsumexp max mean min nanmean nansum prod sum sum_to_size",
        "numtensor.operations.representation":
            "copysign copysign_ frexp ldexp ldexp_ nextafter nextafter_ signbit",
        "numtensor.operations.samplers":
            "cauchy_ geometric_ log_normal_",
        "numtensor.operations.searching":
            "argsort argwhere msort nonzero nonzero_static sort topk",
        "numtensor.operations.sets":
            "unique unique_consecutive",
        "numtensor.operations.short_time":
            "istft stft",
        "numtensor.operations.solvers":
            "det inverse slogdet",
        "numtensor.operations.statistics":
            "log_softmax logsumexp norm softmax std var",
        "numtensor.operations.strided":
            "as_strided as_strided_scatter new_empty_strided storage_offset",
        "numtensor.operations.subscript":
            "index_put index_put_",
        "numtensor.operations.view_copies":
            "narrow_copy",
        "numtensor.operations.views":
            "broadcast_to chunk diagonal expand expand_as flatten moveaxis movedim narrow permute ravel reshape reshape_as select split split_with_sizes squeeze squeeze_ swapaxes swapaxes_ swapdims swapdims_ t t_ tensor_split transpose transpose_ unbind unflatten unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze unsqueeze_ view view_as",
        "numtensor.tensor_api.legacy":
            "new type",
    },
    "fft": {
        "numtensor.operations.fourier":
            "fft fft2 fftfreq fftn fftshift hfft hfft2 hfftn ifft ifft2 ifftn ifftshift ihfft ihfft2 ihfftn irfft irfft2 irfftn rfft rfft2 rfftfreq rfftn",
    },
    "linalg": {
        "numtensor.operations.linalg.factorisations":
            "cholesky_ex inv_ex ldl_factor ldl_factor_ex ldl_solve lu lu_factor lu_factor_ex lu_solve qr solve_ex",
        "numtensor.operations.linalg.products":
            "cross diagonal matrix_exp matrix_power multi_dot tensorinv tensorsolve vander vecdot",
        "numtensor.operations.linalg.reflections":
            "householder_product",
        "numtensor.operations.linalg.spectra":
            "cond eig eigh eigvals eigvalsh lstsq matrix_rank pinv svd svdvals",
        "numtensor.operations.products":
            "matmul",
        "numtensor.operations.solvers":
            "cholesky det inv norm slogdet solve solve_triangular",
        "numtensor.operations.statistics":
            "matrix_norm vector_norm",
    },
    "nn.functional": {
        "numtensor.nn.functional.activations":
            "celu elu gelu glu gumbel_softmax hardshrink hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid mish prelu relu relu6 rrelu selu silu softmax softmin softplus softshrink softsign tanhshrink threshold",
        "numtensor.nn.functional.affine_maps":
            "bilinear linear",
        "numtensor.nn.functional.attention":
            "scaled_dot_product_attention",
        "numtensor.nn.functional.class_losses":
            "cross_entropy linear_cross_entropy nll_loss",
        "numtensor.nn.functional.convolutions":
            "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d fold unfold",
        "numtensor.nn.functional.dropouts":
            "alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout",
        "numtensor.nn.functional.grids":
            "affine_grid grid_sample",
        "numtensor.nn.functional.likelihoods":
            "ctc_loss gaussian_nll_loss poisson_nll_loss",
        "numtensor.nn.functional.lookups":
            "embedding embedding_bag one_hot",
        "numtensor.nn.functional.losses":
            "binary_cross_entropy binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss smooth_l1_loss",
        "numtensor.nn.functional.margins":
            "cosine_embedding_loss hinge_embedding_loss margin_ranking_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss soft_margin_loss triplet_margin_loss triplet_margin_with_distance_loss",
        "numtensor.nn.functional.multi_head":
            "multi_head_attention_forward",
        "numtensor.nn.functional.normalization":
            "batch_norm cosine_similarity group_norm instance_norm layer_norm local_response_norm normalize pairwise_distance pdist rms_norm",
        "numtensor.nn.functional.other_pools":
            "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d lp_pool1d lp_pool2d lp_pool3d max_unpool1d max_unpool2d max_unpool3d",
        "numtensor.nn.functional.pooling":
            "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d",
        "numtensor.nn.functional.resampling":
            "channel_shuffle interpolate pixel_shuffle pixel_unshuffle",
        "numtensor.operations.elementary":
            "sigmoid tanh",
        "numtensor.operations.padding":
            "pad",
    },
    "nn.utils": {
        "numtensor.nn.utils.parameters":
            "clip_grad_norm_ clip_grad_value_ clip_grads_with_norm_ get_total_norm parameters_to_vector vector_to_parameters",
    },
    "numtensor": {
        "numtensor.operations.arithmetic":
            "add addcdiv addcmul arctan2 atan2 bitwise_left_shift bitwise_right_shift clamp clamp_max clamp_min clip div divide float_power floor_divide fmax fmin fmod gcd heaviside hypot lcm lerp logaddexp logaddexp2 maximum minimum mul multiply pow remainder result_type rsub sub subtract true_divide xlogy",
        "numtensor.operations.buffers":
            "asarray empty_permuted frombuffer scalar_tensor",
        "numtensor.operations.calculus":
            "cumulative_trapezoid gradient trapezoid trapz",
        "numtensor.operations.complex":
            "adjoint angle complex conj conj_physical is_complex is_conj is_neg isreal polar resolve_conj resolve_neg sgn",
        "numtensor.operations.conversion":
            "clone detach",
        "numtensor.operations.covariance":
            "corrcoef cov",
        "numtensor.operations.creation":
            "arange as_tensor empty empty_like eye full full_like linspace logspace ones ones_like tensor zeros zeros_like",
        "numtensor.operations.einsum":
            "einsum",
        "numtensor.operations.elementary":
            "abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 fix floor frac log log10 log1p log2 logit nan_to_num neg negative positive rad2deg reciprocal relu round rsqrt sigmoid sign sin sinc sinh sqrt square tan tanh trunc",
        "numtensor.operations.gamma":
            "digamma erfinv i0 igamma igammac lgamma mvlgamma polygamma",
        "numtensor.operations.geometry":
            "cartesian_prod cdist cross dist renorm",
        "numtensor.operations.histograms":
            "bincount histc histogram histogramdd",
        "numtensor.operations.index_lists":
            "combinations tril_indices triu_indices unravel_index",
        "numtensor.operations.indexing":
            "gather index_add index_copy index_fill index_reduce index_select masked_scatter masked_select put repeat_interleave scatter scatter_add scatter_reduce take take_along_dim",
        "numtensor.operations.inplace":
            "fill",
        "numtensor.operations.joining":
            "cat column_stack concat concatenate flip hstack roll row_stack stack tile vstack",
        "numtensor.operations.linalg_spellings":
            "chain_matmul cholesky cholesky_inverse cholesky_solve frobenius_norm geqrf logdet lu lu_solve lu_unpack matrix_exp matrix_power nuclear_norm orgqr ormqr pca_lowrank pinverse qr svd svd_lowrank triangular_solve vander",
        "numtensor.operations.logic":
            "allclose bitwise_and bitwise_not bitwise_or bitwise_xor eq equal ge greater greater_equal gt isclose isfinite isinf isnan isneginf isposinf le less less_equal logical_and logical_not logical_or logical_xor lt masked_fill ne not_equal where",
        "numtensor.operations.matrices":
            "block_diag diag diag_embed diagflat diagonal_scatter kron select_scatter slice_scatter trace tril triu",
        "numtensor.operations.numpy_shapes":
            "atleast_1d atleast_2d atleast_3d dsplit dstack fliplr flipud hsplit rot90 vsplit",
        "numtensor.operations.order_statistics":
            "kthvalue median mode nanmedian nanquantile quantile",
        "numtensor.operations.padding":
            "constant_pad_nd pad",
        "numtensor.operations.products":
            "addbmm addmm addmv addr baddbmm bmm dot ger inner matmul mm mv outer tensordot vdot",
        "numtensor.operations.queries":
            "can_cast is_nonzero is_same_size is_signed",
        "numtensor.operations.random":
            "bernoulli multinomial normal rand rand_like randint randint_like randn randn_like randperm",
        "numtensor.operations.reductions":
            "all amax amin aminmax any argmax argmin count_nonzero cummax cummin cumprod cumsum diff logcumsumexp max mean min nanmean nansum prod sum",
        "numtensor.operations.representation":
            "copysign frexp ldexp nextafter signbit",
        "numtensor.operations.retyping":
            "imag real view_as_complex view_as_real",
        "numtensor.operations.samplers":
            "binomial poisson standard_gamma",
        "numtensor.operations.searching":
            "argsort argwhere bucketize msort nonzero nonzero_static searchsorted sort topk",
        "numtensor.operations.segments":
            "segment_reduce",
        "numtensor.operations.sets":
            "isin unique unique_consecutive",
        "numtensor.operations.short_time":
            "istft stft",
        "numtensor.operations.solvers":
            "det inverse slogdet",
        "numtensor.operations.statistics":
            "log_softmax logsumexp norm softmax std std_mean var var_mean",
        "numtensor.operations.strided":
            "as_strided as_strided_copy as_strided_scatter empty_strided",
        "numtensor.operations.subscript":
            "index_put index_put_",
        "numtensor.operations.tapers":
            "bartlett_window blackman_window hamming_window hann_window kaiser_window",
        "numtensor.operations.view_copies":
            "alias_copy detach_copy diagonal_copy expand_copy narrow_copy permute_copy select_copy slice_copy split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy",
        "numtensor.operations.views":
            "broadcast_shapes broadcast_tensors broadcast_to chunk diagonal flatten meshgrid moveaxis movedim narrow permute ravel reshape select split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze",
        "numtensor.tensor_api.legacy":
            "is_floating_point numel",
    },
    "signal.windows": {
        "numtensor.operations.signal_windows":
            "bartlett blackman cosine exponential gaussian general_cosine general_hamming hamming hann kaiser nuttall",
    },
    "special": {
        "numtensor.operations.gamma":
            "digamma erfinv gammainc gammaincc gammaln i0 multigammaln polygamma psi",
        "numtensor.operations.special":
            "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w entr erfcx hermite_polynomial_h hermite_polynomial_he i0e i1 i1e laguerre_polynomial_l legendre_polynomial_p log_ndtr modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 ndtr ndtri scaled_modified_bessel_k0 scaled_modified_bessel_k1 shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w spherical_bessel_j0 xlog1py zeta",
    },
}

IMPORTS: dict[str, dict[str, str]] = {
    "numtensor": {
        "numtensor.cuda":
            "cuda",
        "numtensor.return_types":
            "return_types",
        "numtensor.transforms.vmap":
            "vmap",
    },
    "numtensor.autograd": {
        "numtensor.autograd.anomaly":
            "detect_anomaly set_detect_anomaly",
        "numtensor.autograd.checking":
            "gradcheck gradgradcheck",
        "numtensor.autograd.function":
            "Function function once_differentiable",
        "numtensor.autograd.functional":
            "functional",
        "numtensor.autograd.gradients":
            "backward grad",
        "numtensor.autograd.lazy":
            "Hessian Jacobian",
        "numtensor.autograd.multithreading":
            "is_multithreading_enabled set_multithreading_enabled",
        "numtensor.autograd.variable":
            "Variable",
    },
    "numtensor.nn": {
        "numtensor.nn.containers":
            "ModuleDict ModuleList ParameterDict ParameterList Sequential",
        "numtensor.nn.functional":
            "functional",
        "numtensor.nn.init":
            "init",
        "numtensor.nn.layers.activations":
            "AlphaDropout CELU Dropout Dropout1d Dropout2d Dropout3d ELU FeatureAlphaDropout GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin Softplus Softshrink Softsign Tanh Tanhshrink Threshold",
        "numtensor.nn.layers.attention":
            "MultiheadAttention",
        "numtensor.nn.layers.classifiers":
            "AdaptiveLogSoftmaxWithLoss LinearCrossEntropyLoss",
        "numtensor.nn.layers.convolutions":
            "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Fold Unfold",
        "numtensor.nn.layers.distances":
            "CosineSimilarity PairwiseDistance",
        "numtensor.nn.layers.lazy":
            "LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d LazyConv1d LazyConv2d LazyConv3d LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d LazyInstanceNorm1d LazyInstanceNorm2d LazyInstanceNorm3d LazyLinear",
        "numtensor.nn.layers.likelihoods":
            "CTCLoss GaussianNLLLoss PoissonNLLLoss",
        "numtensor.nn.layers.linear":
            "Bilinear Embedding EmbeddingBag Linear",
        "numtensor.nn.layers.losses":
            "BCELoss BCEWithLogitsLoss CrossEntropyLoss HuberLoss KLDivLoss L1Loss MSELoss NLLLoss SmoothL1Loss",
        "numtensor.nn.layers.margins":
            "CosineEmbeddingLoss HingeEmbeddingLoss MarginRankingLoss MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss SoftMarginLoss TripletMarginLoss TripletMarginWithDistanceLoss",
        "numtensor.nn.layers.normalization":
            "BatchNorm1d BatchNorm2d BatchNorm3d CrossMapLRN2d GroupNorm InstanceNorm1d InstanceNorm2d InstanceNorm3d LayerNorm LocalResponseNorm RMSNorm",
        "numtensor.nn.layers.other_pools":
            "AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveMaxPool3d FractionalMaxPool2d FractionalMaxPool3d LPPool1d LPPool2d LPPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d",
        "numtensor.nn.layers.recurrent":
            "GRU LSTM RNN RNNBase",
        "numtensor.nn.layers.recurrent_cells":
            "GRUCell LSTMCell RNNCell RNNCellBase",
        "numtensor.nn.layers.resampling":
            "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AvgPool1d AvgPool2d AvgPool3d ChannelShuffle MaxPool1d MaxPool2d MaxPool3d PixelShuffle PixelUnshuffle Upsample UpsamplingBilinear2d UpsamplingNearest2d",
        "numtensor.nn.layers.shapes":
            "CircularPad1d CircularPad2d CircularPad3d ConstantPad1d ConstantPad2d ConstantPad3d Flatten Identity ReflectionPad1d ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d ReplicationPad3d Unflatten ZeroPad1d ZeroPad2d ZeroPad3d",
        "numtensor.nn.layers.synchronized":
            "SyncBatchNorm",
        "numtensor.nn.layers.transformer":
            "Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder TransformerEncoderLayer",
        "numtensor.nn.module":
            "Module",
        "numtensor.nn.parameter":
            "Buffer Parameter",
        "numtensor.nn.uninitialized":
            "UninitializedBuffer UninitializedParameter",
        "numtensor.nn.utils":
            "utils",
    },
    "numtensor.nn.utils": {
        "numtensor.nn.utils.construction":
            "skip_init",
        "numtensor.nn.utils.parametrizations":
            "parametrizations",
        "numtensor.nn.utils.parametrize":
            "parametrize",
        "numtensor.nn.utils.prune":
            "prune",
        "numtensor.nn.utils.reweighting":
            "remove_spectral_norm remove_weight_norm spectral_norm weight_norm",
        "numtensor.nn.utils.rnn":
            "rnn",
    },
    "numtensor.optim": {
        "numtensor.optim.first_order":
            "Adadelta Adagrad Adam AdamW RMSprop SGD",
        "numtensor.optim.lbfgs":
            "LBFGS",
        "numtensor.optim.lr_scheduler":
            "lr_scheduler",
        "numtensor.optim.matrix_methods":
            "Adafactor Muon",
        "numtensor.optim.optimizer":
            "Optimizer",
        "numtensor.optim.swa_utils":
            "swa_utils",
        "numtensor.optim.swapping":
            "swap_in_optimizer_params_and_state",
        "numtensor.optim.variants":
            "ASGD Adamax NAdam RAdam Rprop SparseAdam",
    },
    "numtensor.return_types": {
        "numtensor.operations.histograms":
            "Histogram",
        "numtensor.operations.reductions":
            "MinAndMax ValuesAndIndices",
        "numtensor.operations.representation":
            "MantissaAndExponent",
        "numtensor.operations.solvers":
            "SignAndLog",
    },
}
