"""The ops of neural networks. Each gives the graph that Adamas's own layer does, and so gets its kernels."""

from keras_adamas.src.errors import missing_ops
from keras_adamas.src.ops.nn.activations import *  # noqa: F403
from keras_adamas.src.ops.nn.attention import dot_product_attention as dot_product_attention
from keras_adamas.src.ops.nn.convolution import *  # noqa: F403
from keras_adamas.src.ops.nn.ctc import *  # noqa: F403
from keras_adamas.src.ops.nn.losses import *  # noqa: F403
from keras_adamas.src.ops.nn.normalization import *  # noqa: F403
from keras_adamas.src.ops.nn.patches import *  # noqa: F403
from keras_adamas.src.ops.nn.pooling import *  # noqa: F403

__getattr__ = missing_ops(__name__)
