"""Every library that has support of its own. Each loads when it is first needed."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    """Under fdx.frameworks. It defines ARRAY_TYPES, and `framework`: a Framework, or a Reader."""
    packages: tuple[str, ...]
    """Those that define its array types."""
    aliases: tuple[str, ...] = ()
    has_current_stream: bool = False
    """Whether its CUDA work goes on a stream that it can name."""
    is_target: bool = True


REGISTRY = {
    "fdx": Entry("native", ("fdx",)),
    "numpy": Entry("numpy", ("numpy",), ("np",)),
    "torch": Entry("torch.framework", ("torch",), ("pytorch",), has_current_stream=True),
    "cupy": Entry("cupy.framework", ("cupy",), has_current_stream=True),
    "jax": Entry("jax.framework", ("jax", "jaxlib")),
    "arrow": Entry("arrow", ("pyarrow",), ("pyarrow",)),
    "tensorflow": Entry("tensorflow", ("tensorflow",), ("tf",)),
    "mlx": Entry("mlx", ("mlx",)),
    "warp": Entry("warp", ("warp",), ("wp",)),
    "numba": Entry("numba", ("numba",)),
    "pandas": Entry("pandas", ("pandas",), is_target=False),
    "polars": Entry("polars", ("polars",), is_target=False),
    "xarray": Entry("xarray", ("xarray",), is_target=False),
}
