"""The candidates of each algorithm that sums directly. The first of each takes any problem."""

from ..._core.enums import BwdDataConvAlg, BwdFilterConvAlg, DataFormat, FwdConvAlg
from .chains.alone import CHANNELWISE_CHAIN
from .choice import offer_algorithm
from .direct.sliding import SLIDING_WINDOW
from .direct.stencil import STENCIL
from .filter_gradient.dots import dot_products
from .filter_gradient.products import tile_products
from .gemm.implicit import WITH_TABLE, WITHOUT_TABLE
from .gemm.patches import PATCHES_AS_COLUMNS, PATCHES_AS_ROWS
from .gemm.products import OWN_PATCHES, PLAIN_PRODUCT, STORED_PATCHES, gradient_product
from .gemm.scatter import SCATTER
from .phases import offer_by_phases
from .spectral import fourier, winograd  # noqa: F401, since the transforms offer themselves

offer_algorithm(FwdConvAlg.IMPLICIT_GEMM, WITHOUT_TABLE, PLAIN_PRODUCT)
offer_algorithm(FwdConvAlg.IMPLICIT_PRECOMP_GEMM, WITH_TABLE)
offer_algorithm(FwdConvAlg.GEMM, PATCHES_AS_COLUMNS, data_formats=[DataFormat.NCHW])
offer_algorithm(FwdConvAlg.GEMM, PATCHES_AS_ROWS, data_formats=[DataFormat.NHWC])
offer_algorithm(FwdConvAlg.DIRECT, SLIDING_WINDOW)
offer_algorithm(FwdConvAlg.DIRECT, CHANNELWISE_CHAIN, data_formats=[DataFormat.NHWC])
offer_algorithm(FwdConvAlg.DIRECT, STENCIL)

offer_algorithm(BwdDataConvAlg.CUDNN_ALGO_0, SCATTER)
offer_by_phases(BwdDataConvAlg.CUDNN_ALGO_1, WITH_TABLE, SLIDING_WINDOW, STENCIL)
offer_by_phases(BwdDataConvAlg.IMPLICIT_GEMM, WITHOUT_TABLE, PLAIN_PRODUCT)

offer_algorithm(
    BwdFilterConvAlg.IMPLICIT_GEMM, tile_products(has_table=False, in_runs=False), gradient_product(OWN_PATCHES)
)
offer_algorithm(BwdFilterConvAlg.CUDNN_ALGO_0, tile_products(has_table=False, in_runs=True))
offer_algorithm(BwdFilterConvAlg.CUDNN_ALGO_1, dot_products(in_runs=False), gradient_product(STORED_PATCHES))
offer_algorithm(BwdFilterConvAlg.CUDNN_ALGO_3, tile_products(has_table=True, in_runs=True), dot_products(in_runs=True))
