"""Samples of every layer, which either library can build."""

from typing import NamedTuple

import numpy as np


class Layer(NamedTuple):
    name: str
    args: tuple
    options: dict
    inputs: tuple  # shapes of normal values, or arrays

    def build(self, library):
        options = {key: library.tensor(x) if isinstance(x, np.ndarray) else x for key, x in self.options.items()}
        args = [each.build(library) if isinstance(each, Layer) else each for each in self.args]
        return getattr(library.nn, self.name)(*args, **options).double()

    def __str__(self):
        return "-".join([self.name, *self.options])


def inputs_for(layer, library):
    rng = np.random.default_rng(0)
    return [library.tensor(2 * rng.standard_normal(x) if isinstance(x, tuple) else x) for x in layer.inputs]


def on(*inputs):
    return lambda name, *args, **options: Layer(name, args, options, inputs)


SHARES, LABELS, WEIGHTS = np.linspace(0.1, 0.9, 12).reshape(3, 4), np.array([1, 3, 0]), np.linspace(1, 2, 4)
SIGNS = np.array([1, -1, -1])
HIDDEN = np.array([[False, True, False], [False, False, False]])
rows, pairs, labelled = on((3, 4)), on((3, 4), (3, 4)), on((3, 4), LABELS)
line, image, volume = spaces = on((2, 4, 9)), on((2, 4, 5, 6)), on((2, 4, 3, 4, 3))
ENCODER_LAYER = rows("TransformerEncoderLayer", 4, 2, 3, 0.0)
DECODER_LAYER = pairs("TransformerDecoderLayer", 4, 2, 3, 0.0, norm_first=True)

LAYERS = [
    *(rows(name, inplace=True) for name in ("ReLU", "ReLU6", "Hardsigmoid", "Hardswish", "SELU", "SiLU", "Mish")),
    *(rows(name, 0.5, inplace=True) for name in ("LeakyReLU", "Hardtanh", "ELU", "CELU")),
    *(rows(name) for name in ("Sigmoid", "LogSigmoid", "Tanh", "Tanhshrink", "Softsign", "GLU", "GELU", "Identity")),
    *(rows(name, 1) for name in ("Softmax", "Softmin", "LogSoftmax", "Hardshrink", "Softshrink")),
    rows("Threshold", 0.5, 2.0, inplace=True),
    rows("GELU", approximate="tanh"),
    rows("Softplus", 2.0, 3.0),
    rows("PReLU", 4),
    rows("Dropout", 0.0),
    rows("Linear", 4, 2),
    rows("Linear", 4, 2, bias=False),
    pairs("Bilinear", 4, 4, 2),
    on(LABELS)("Embedding", 4, 2, padding_idx=1),
    image("Flatten"),
    rows("Unflatten", 1, (2, 2)),
    *(
        layer
        for rank, space in enumerate(spaces, 1)
        for layer in (
            space(f"Conv{rank}d", 4, 6, 3, 2, 1, groups=2),
            space(f"Conv{rank}d", 4, 2, 2, padding="same", padding_mode="reflect", bias=False),
            space(f"ConvTranspose{rank}d", 4, 2, 3, 2, 1, 1, dilation=2),
            space(f"MaxPool{rank}d", 2, ceil_mode=True),
            space(f"AvgPool{rank}d", 3, 2, 1, count_include_pad=False),
            space(f"AdaptiveAvgPool{rank}d", 2),
            space(f"BatchNorm{rank}d", 4),
            space(f"InstanceNorm{rank}d", 4),
            space(f"Dropout{rank}d", 0.0),
            space(f"ConstantPad{rank}d", 1, 2.5),
            *(space(f"{mode}Pad{rank}d", (1, 2) * rank) for mode in ("Zero", "Reflection", "Replication", "Circular")),
        )
    ),
    image("Conv2d", 4, 2, (3, 2), padding=(1, 2), dilation=2, padding_mode="circular"),
    image("MaxPool2d", 3, 1, 1, return_indices=True),
    image("AvgPool2d", 2, divisor_override=3),
    rows("BatchNorm1d", 4, momentum=None, affine=False),
    image("BatchNorm2d", 4, track_running_stats=False, bias=False),
    on((4, 5, 6))("InstanceNorm2d", 4, affine=True, track_running_stats=True),
    image("GroupNorm", 2, 4),
    image("LayerNorm", (5, 6), bias=False),
    rows("LayerNorm", 4),
    rows("RMSNorm", 4),
    image("Unfold", 2, padding=1),
    on((2, 4, 9))("Fold", 4, 2),
    image("Upsample", scale_factor=2),
    image("UpsamplingNearest2d", scale_factor=2),
    image("UpsamplingBilinear2d", (7, 4)),
    pairs("CosineSimilarity", 0),
    pairs("PairwiseDistance", 1.0, keepdim=True),
    image("Upsample", (7, 4), mode="bilinear", align_corners=True),
    image("PixelShuffle", 2),
    on((1, 4, 6))("PixelUnshuffle", 2),
    on((5, 2, 4), (3, 2, 4), (3, 2, 4), HIDDEN)("MultiheadAttention", 4, 2),
    on((2, 5, 4), (2, 3, 2), (2, 3, 6), HIDDEN)(
        "MultiheadAttention", 4, 2, add_bias_kv=True, add_zero_attn=True, kdim=2, vdim=6, batch_first=True
    ),
    on((5, 4), (3, 4), (3, 4))("MultiheadAttention", 4, 1, bias=False),
    *(rows(name, 4, 2) for name in ("RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell")),
    ENCODER_LAYER,
    DECODER_LAYER,
    rows("TransformerEncoder", ENCODER_LAYER, 2),
    pairs("TransformerDecoder", DECODER_LAYER, 1),
    pairs("Transformer", 4, 2, 1, 1, 3, 0.0),
    pairs("MSELoss"),
    pairs("L1Loss", reduction="sum"),
    pairs("SmoothL1Loss", beta=2.0),
    pairs("HuberLoss", "none", 2.0),
    on((3, 4), SHARES)("KLDivLoss", reduction="batchmean"),
    labelled("NLLLoss", weight=WEIGHTS, ignore_index=3),
    labelled("CrossEntropyLoss", weight=WEIGHTS, label_smoothing=0.1),
    on(SHARES, SHARES**2)("BCELoss", weight=WEIGHTS),
    on((3, 4), SHARES)("BCEWithLogitsLoss", pos_weight=WEIGHTS),
    *(space(f"AdaptiveMaxPool{rank}d", 2, return_indices=True) for rank, space in enumerate(spaces, 1)),
    *(space(f"LPPool{rank}d", 2, 2, ceil_mode=True) for rank, space in enumerate(spaces, 1)),
    *(on((1,) * rank + (3,), LABELS.reshape((1,) * rank + (3,)))(f"MaxUnpool{rank}d", 2) for rank in (1, 2, 3)),
    on((1, 6, 5, 6))("FractionalMaxPool2d", 2, output_ratio=0.6, _random_samples=SHARES.reshape(1, 6, 2)),
    on((1, 4, 4, 5, 6))("FractionalMaxPool3d", 2, (2, 3, 3), _random_samples=SHARES.reshape(1, 4, 3)),
    rows("RReLU", 0.25, 0.25, inplace=True),
    rows("AlphaDropout", 0.0),
    image("FeatureAlphaDropout", 0.0),
    image("Softmax2d"),
    image("ChannelShuffle", 2),
    image("LocalResponseNorm", 2, 0.5),
    image("CrossMapLRN2d", 3, 0.5),
    line("SyncBatchNorm", 4),
    on(LABELS, np.array([0, 0, 2]))("EmbeddingBag", 4, 2, padding_idx=1),
    on((3,), (3,), SIGNS)("MarginRankingLoss", 2.0),
    on((2, 3), SIGNS)("HingeEmbeddingLoss", 2.0),
    on((3, 4), (3, 4), SIGNS)("CosineEmbeddingLoss", -0.5),
    on((3,), SIGNS)("SoftMarginLoss"),
    on((3, 4), SHARES)("MultiLabelSoftMarginLoss", weight=WEIGHTS),
    labelled("MultiMarginLoss", 2, weight=WEIGHTS),
    on((2, 3), np.array([[2, 0, -1], [1, -1, 0]]))("MultiLabelMarginLoss"),
    on((3, 4), (3, 4), (3, 4))("TripletMarginLoss", 3.0, swap=True),
    on((3, 4), (3, 4), (3, 4))("TripletMarginWithDistanceLoss", margin=3.0),
    on((3, 4), (3, 4), SHARES)("GaussianNLLLoss", full=True, eps=0.3),
    on((3, 4), 3 * SHARES)("PoissonNLLLoss", full=True),
    on((4, 1, 4), LABELS[None, :2], np.array([4]), np.array([2]))("CTCLoss"),
    labelled("LinearCrossEntropyLoss", 4, 4, bias=True, weight=WEIGHTS),
    labelled("AdaptiveLogSoftmaxWithLoss", 4, 5, [1, 3], 2.0),
]
