from . import data as data
from ._version import __version__ as __version__
from .data import datasets as datasets
from .distributed.world import rank as rank
from .errors import AdamasError as AdamasError, DataWarning as DataWarning, DivergenceError as DivergenceError
from .graph import ops as ops
from .model import Model as Model, Sequential as Sequential, load as load
from .nn.constraints import (
    MaxNorm as MaxNorm,
    MinMaxNorm as MinMaxNorm,
    NonNeg as NonNeg,
    UnitNorm as UnitNorm,
)
from .nn.layer import Input as Input, Layer as Layer
from .nn.layers.activations import (
    ELU as ELU,
    Activation as Activation,
    LeakyReLU as LeakyReLU,
    PReLU as PReLU,
    ReLU as ReLU,
    Softmax as Softmax,
)
from .nn.layers.attention import (
    GroupQueryAttention as GroupQueryAttention,
    MultiHeadAttention as MultiHeadAttention,
)
from .nn.layers.core import (
    ActivityRegularization as ActivityRegularization,
    Dense as Dense,
    EinsumDense as EinsumDense,
    Identity as Identity,
    Lambda as Lambda,
)
from .nn.layers.merging import (
    Add as Add,
    Average as Average,
    Concatenate as Concatenate,
    Dot as Dot,
    Maximum as Maximum,
    Minimum as Minimum,
    Multiply as Multiply,
    Subtract as Subtract,
)
from .nn.layers.noise import (
    AlphaDropout as AlphaDropout,
    Dropout as Dropout,
    GaussianDropout as GaussianDropout,
    GaussianNoise as GaussianNoise,
    SpatialDropout1D as SpatialDropout1D,
    SpatialDropout2D as SpatialDropout2D,
    SpatialDropout3D as SpatialDropout3D,
)
from .nn.layers.normalization import (
    BatchNormalization as BatchNormalization,
    GroupNormalization as GroupNormalization,
    LayerNormalization as LayerNormalization,
    RMSNormalization as RMSNormalization,
    UnitNormalization as UnitNormalization,
)
from .nn.layers.recurrent import (
    GRU as GRU,
    LSTM as LSTM,
    Bidirectional as Bidirectional,
    SimpleRNN as SimpleRNN,
)
from .nn.layers.reshaping import (
    Flatten as Flatten,
    Permute as Permute,
    RepeatVector as RepeatVector,
    Reshape as Reshape,
)
from .nn.layers.scaling import Normalization as Normalization, Rescaling as Rescaling
from .nn.layers.sequences import (
    Embedding as Embedding,
    Masking as Masking,
    PositionEmbedding as PositionEmbedding,
)
from .nn.layers.simple_attention import AdditiveAttention as AdditiveAttention, Attention as Attention
from .nn.layers.spatial.augmentation import (
    RandomBrightness as RandomBrightness,
    RandomContrast as RandomContrast,
    RandomCrop as RandomCrop,
    RandomFlip as RandomFlip,
    RandomRotation as RandomRotation,
    RandomTranslation as RandomTranslation,
    RandomZoom as RandomZoom,
)
from .nn.layers.spatial.borders import (
    Cropping1D as Cropping1D,
    Cropping2D as Cropping2D,
    Cropping3D as Cropping3D,
    ZeroPadding1D as ZeroPadding1D,
    ZeroPadding2D as ZeroPadding2D,
    ZeroPadding3D as ZeroPadding3D,
)
from .nn.layers.spatial.convolution import (
    Conv1D as Conv1D,
    Conv2D as Conv2D,
    Conv3D as Conv3D,
)
from .nn.layers.spatial.pooling import (
    AveragePooling1D as AveragePooling1D,
    AveragePooling2D as AveragePooling2D,
    AveragePooling3D as AveragePooling3D,
    GlobalAveragePooling1D as GlobalAveragePooling1D,
    GlobalAveragePooling2D as GlobalAveragePooling2D,
    GlobalAveragePooling3D as GlobalAveragePooling3D,
    GlobalMaxPooling1D as GlobalMaxPooling1D,
    GlobalMaxPooling2D as GlobalMaxPooling2D,
    GlobalMaxPooling3D as GlobalMaxPooling3D,
    GlobalSumPooling1D as GlobalSumPooling1D,
    MaxPooling1D as MaxPooling1D,
    MaxPooling2D as MaxPooling2D,
    MaxPooling3D as MaxPooling3D,
)
from .nn.layers.spatial.resizing import (
    CenterCrop as CenterCrop,
    Resizing as Resizing,
    UpSampling1D as UpSampling1D,
    UpSampling2D as UpSampling2D,
    UpSampling3D as UpSampling3D,
)
from .nn.layers.spatial.separable import (
    DepthwiseConv1D as DepthwiseConv1D,
    DepthwiseConv2D as DepthwiseConv2D,
    SeparableConv1D as SeparableConv1D,
    SeparableConv2D as SeparableConv2D,
)
from .nn.layers.spatial.transposed import (
    Conv1DTranspose as Conv1DTranspose,
    Conv2DTranspose as Conv2DTranspose,
    Conv3DTranspose as Conv3DTranspose,
)
from .nn.layers.time_distributed import TimeDistributed as TimeDistributed
from .nn.optimization.optimizers import (
    SGD as SGD,
    Adadelta as Adadelta,
    Adagrad as Adagrad,
    Adam as Adam,
    AdamW as AdamW,
    RMSprop as RMSprop,
)
from .nn.optimization.schedules import (
    CosineDecay as CosineDecay,
    ExponentialDecay as ExponentialDecay,
    InverseTimeDecay as InverseTimeDecay,
    PiecewiseConstantDecay as PiecewiseConstantDecay,
)
from .nn.regularizers import L1 as L1, L1L2 as L1L2, L2 as L2
from .nn.weights import Weight as Weight
from .tracing.grad import grad as grad
from .tracing.jit import jit as jit
from .tracing.tensors import Tensor as Tensor, matmul as matmul, tensor as tensor
from .training.callbacks import (
    Callback as Callback,
    EarlyStopping as EarlyStopping,
    ModelCheckpoint as ModelCheckpoint,
    ReduceLROnPlateau as ReduceLROnPlateau,
)
from .training.inputs.ragged import pad_to_bucket as pad_to_bucket
from .training.trainer import Trainer as Trainer
