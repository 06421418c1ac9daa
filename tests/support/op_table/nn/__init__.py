"""`nn.functional`. The references loop over windows and pixels, and compute in float64."""

from tests.support.op_table.nn.activations import ACTIVATIONS
from tests.support.op_table.nn.attention import ATTENTION
from tests.support.op_table.nn.convolutions import CONVOLUTIONS
from tests.support.op_table.nn.grids import GRIDS
from tests.support.op_table.nn.lookups import LOOKUPS
from tests.support.op_table.nn.losses import LOSSES
from tests.support.op_table.nn.margins import MARGINS
from tests.support.op_table.nn.norms import NORMS
from tests.support.op_table.nn.other_pools import OTHER_POOLS
from tests.support.op_table.nn.resampling import RESAMPLING

OPS = [*ACTIVATIONS, *LOOKUPS, *CONVOLUTIONS, *RESAMPLING, *GRIDS, *NORMS, *ATTENTION, *LOSSES, *MARGINS, *OTHER_POOLS]
