"""Where the C headers are."""

from pathlib import Path


def get_include() -> str:
    """The folder of fdx_api.h, fdx.h and dlpack.h, for a compiler's include path."""
    package = Path(__file__).resolve().parent.parent
    shipped = package / "include"
    # A checkout, and so an editable install, has them beside the package.
    return str(shipped if shipped.is_dir() else package.parent / "include")
