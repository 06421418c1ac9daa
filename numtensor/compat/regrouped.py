"""The files in which PyTorch keeps its classes. Programs import from them, though each name is public elsewhere.

The rows are those of `paths`. They may list a class that numtensor lacks, which is then as absent here as elsewhere.
"""

from __future__ import annotations

REGROUPED: dict[str, dict[str, str]] = {
    "autograd.anomaly_mode": {"autograd": "detect_anomaly set_detect_anomaly"},
    "autograd.grad_mode": {
        "autograd": "enable_grad inference_mode no_grad set_grad_enabled set_multithreading_enabled",
    },
    "autograd.gradcheck": {"autograd": "gradcheck gradgradcheck"},
    "cuda.amp.autocast_mode": {"cuda.amp": "autocast custom_bwd custom_fwd"},
    "cuda.amp.grad_scaler": {"cuda.amp": "GradScaler"},
    "distributions.bernoulli": {"distributions": "Bernoulli"},
    "distributions.beta": {"distributions": "Beta"},
    "distributions.binomial": {"distributions": "Binomial"},
    "distributions.categorical": {"distributions": "Categorical"},
    "distributions.cauchy": {"distributions": "Cauchy"},
    "distributions.chi2": {"distributions": "Chi2"},
    "distributions.continuous_bernoulli": {"distributions": "ContinuousBernoulli"},
    "distributions.dirichlet": {"distributions": "Dirichlet"},
    "distributions.exp_family": {"distributions": "ExponentialFamily"},
    "distributions.exponential": {"distributions": "Exponential"},
    "distributions.fishersnedecor": {"distributions": "FisherSnedecor"},
    "distributions.gamma": {"distributions": "Gamma"},
    "distributions.generalized_pareto": {"distributions": "GeneralizedPareto"},
    "distributions.geometric": {"distributions": "Geometric"},
    "distributions.gumbel": {"distributions": "Gumbel"},
    "distributions.half_cauchy": {"distributions": "HalfCauchy"},
    "distributions.half_normal": {"distributions": "HalfNormal"},
    "distributions.independent": {"distributions": "Independent"},
    "distributions.inverse_gamma": {"distributions": "InverseGamma"},
    "distributions.kumaraswamy": {"distributions": "Kumaraswamy"},
    "distributions.laplace": {"distributions": "Laplace"},
    "distributions.lkj_cholesky": {"distributions": "LKJCholesky"},
    "distributions.log_normal": {"distributions": "LogNormal"},
    "distributions.logistic_normal": {"distributions": "LogisticNormal"},
    "distributions.lowrank_multivariate_normal": {"distributions": "LowRankMultivariateNormal"},
    "distributions.mixture_same_family": {"distributions": "MixtureSameFamily"},
    "distributions.multinomial": {"distributions": "Multinomial"},
    "distributions.multivariate_normal": {
        "distributions.families.gaussians": "MultivariateNormal _batch_mahalanobis _batch_mv _precision_to_scale_tril"
    },
    "distributions.negative_binomial": {"distributions": "NegativeBinomial"},
    "distributions.normal": {"distributions": "Normal"},
    "distributions.one_hot_categorical": {"distributions": "OneHotCategorical OneHotCategoricalStraightThrough"},
    "distributions.pareto": {"distributions": "Pareto"},
    "distributions.poisson": {"distributions": "Poisson"},
    "distributions.relaxed_bernoulli": {"distributions.families.relaxed": "LogitRelaxedBernoulli RelaxedBernoulli"},
    "distributions.relaxed_categorical": {
        "distributions.families.relaxed": "ExpRelaxedCategorical RelaxedOneHotCategorical"
    },
    "distributions.studentT": {"distributions": "StudentT"},
    "distributions.transformed_distribution": {"distributions": "TransformedDistribution"},
    "distributions.uniform": {"distributions": "Uniform"},
    "distributions.von_mises": {"distributions": "VonMises"},
    "distributions.weibull": {"distributions": "Weibull"},
    "distributions.wishart": {"distributions": "Wishart"},
    "nn.modules": {"nn": "*"},
    "nn.modules.activation": {
        "nn": "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish "
        "MultiheadAttention PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin Softplus "
        "Softshrink Softsign Tanh Tanhshrink Threshold",
    },
    "nn.modules.adaptive": {"nn": "AdaptiveLogSoftmaxWithLoss"},
    "nn.modules.batchnorm": {
        "nn": "BatchNorm1d BatchNorm2d BatchNorm3d LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d SyncBatchNorm",
        "nn.layers.normalization": "_BatchNorm _NormBase=_ChannelNorm",
    },
    "nn.modules.channelshuffle": {"nn": "ChannelShuffle"},
    "nn.modules.container": {"nn": "ModuleDict ModuleList ParameterDict ParameterList Sequential"},
    "nn.modules.conv": {
        "nn": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d LazyConv1d LazyConv2d "
        "LazyConv3d LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d",
        "nn.layers.convolutions": "_ConvNd _ConvTransposeNd=_ConvTranspose",
    },
    "nn.modules.distance": {"nn": "CosineSimilarity PairwiseDistance"},
    "nn.modules.dropout": {
        "nn": "AlphaDropout Dropout Dropout1d Dropout2d Dropout3d FeatureAlphaDropout",
        "nn.layers.activations": "_DropoutNd=_Dropout",
    },
    "nn.modules.flatten": {"nn": "Flatten Unflatten"},
    "nn.modules.fold": {"nn": "Fold Unfold"},
    "nn.modules.instancenorm": {
        "nn": "InstanceNorm1d InstanceNorm2d InstanceNorm3d LazyInstanceNorm1d LazyInstanceNorm2d LazyInstanceNorm3d",
        "nn.layers.normalization": "_InstanceNorm",
    },
    "nn.modules.lazy": {"nn.layers.lazy": "LazyModuleMixin"},
    "nn.modules.linear": {"nn": "Bilinear Identity LazyLinear Linear"},
    "nn.modules.loss": {
        "nn": "BCELoss BCEWithLogitsLoss CTCLoss CosineEmbeddingLoss CrossEntropyLoss GaussianNLLLoss "
        "HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss MSELoss MarginRankingLoss MultiLabelMarginLoss "
        "MultiLabelSoftMarginLoss MultiMarginLoss NLLLoss PoissonNLLLoss SmoothL1Loss SoftMarginLoss "
        "TripletMarginLoss TripletMarginWithDistanceLoss LinearCrossEntropyLoss",
        "nn.layers.losses": "_Loss _WeightedLoss",
    },
    "nn.modules.module": {
        "nn": "Module",
        "nn.global_hooks": "_global_backward_hooks _global_backward_pre_hooks _global_forward_hooks "
        "_global_forward_pre_hooks _has_any_global_hook register_module_backward_hook "
        "register_module_buffer_registration_hook register_module_forward_hook register_module_forward_pre_hook "
        "register_module_full_backward_hook register_module_full_backward_pre_hook "
        "register_module_module_registration_hook register_module_parameter_registration_hook",
        "nn.state_dicts": "_IncompatibleKeys=IncompatibleKeys",
    },
    "nn.modules.normalization": {"nn": "CrossMapLRN2d GroupNorm LayerNorm LocalResponseNorm RMSNorm"},
    "nn.modules.padding": {
        "nn": "CircularPad1d CircularPad2d CircularPad3d ConstantPad1d ConstantPad2d ConstantPad3d "
        "ReflectionPad1d ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d ReplicationPad3d "
        "ZeroPad1d ZeroPad2d ZeroPad3d",
        "nn.layers.shapes": "_ConstantPadNd=_ConstantPad",
    },
    "nn.modules.pixelshuffle": {"nn": "PixelShuffle PixelUnshuffle"},
    "nn.modules.pooling": {
        "nn": "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d "
        "AdaptiveMaxPool3d AvgPool1d AvgPool2d AvgPool3d FractionalMaxPool2d FractionalMaxPool3d LPPool1d "
        "LPPool2d LPPool3d MaxPool1d MaxPool2d MaxPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d",
        "nn.layers.resampling": "_MaxPoolNd=_MaxPool _AvgPoolNd=_AvgPool _AdaptiveAvgPoolNd=_AdaptiveAvgPool",
        "nn.layers.other_pools": "_AdaptiveMaxPoolNd=_AdaptiveMaxPool _LPPoolNd=_LPPool _MaxUnpoolNd=_MaxUnpool",
    },
    "nn.modules.rnn": {
        "nn": "GRU GRUCell LSTM LSTMCell RNN RNNBase RNNCell RNNCellBase",
        "nn.utils.rnn": "PackedSequence",
    },
    "nn.modules.sparse": {"nn": "Embedding EmbeddingBag"},
    "nn.modules.transformer": {
        "nn": "Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder TransformerEncoderLayer",
        "nn.layers.transformer": "_get_activation_fn _get_clones",
    },
    "nn.modules.upsampling": {"nn": "Upsample UpsamplingBilinear2d UpsamplingNearest2d"},
    "nn.parallel.data_parallel": {"nn.parallel": "DataParallel"},
    "nn.parallel.distributed": {"nn.parallel": "DistributedDataParallel"},
    "nn.utils.clip_grad": {"nn.utils": "clip_grad_norm_ clip_grad_value_"},
    "nn.utils.convert_parameters": {"nn.utils": "parameters_to_vector vector_to_parameters"},
    "nn.utils.init": {"nn.utils": "skip_init"},
    "nn.utils.spectral_norm": {"nn.utils": "remove_spectral_norm spectral_norm"},
    "nn.utils.weight_norm": {"nn.utils": "remove_weight_norm weight_norm"},
    "optim.adadelta": {"optim": "Adadelta"},
    "optim.adagrad": {"optim": "Adagrad"},
    "optim.adam": {"optim": "Adam"},
    "optim.adamax": {"optim": "Adamax"},
    "optim.adamw": {"optim": "AdamW"},
    "optim.asgd": {"optim": "ASGD"},
    "optim.nadam": {"optim": "NAdam"},
    "optim.radam": {"optim": "RAdam"},
    "optim.rmsprop": {"optim": "RMSprop"},
    "optim.rprop": {"optim": "Rprop"},
    "optim.sgd": {"optim": "SGD"},
    "optim.sparse_adam": {"optim": "SparseAdam"},
    "utils.data._utils.collate": {"utils.data": "default_collate default_convert"},
    "utils.data._utils.worker": {"utils.data": "get_worker_info"},
}
