"""Where a build finds the headers and the CMake package."""

import shlex
import sysconfig
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def get_include() -> str:
    """The folder of fdx's C and C++ headers, for a compiler's include path.

    There is nothing to link. `fdx --includes` prints this folder and Python's own as compiler
    flags, and `find_package(fdx)` finds it from CMake.

    Returns:
        An absolute path.

    Examples:
        >>> import pathlib
        >>> import fdx
        >>> pathlib.Path(fdx.get_include(), "fdx_api.h").is_file()
        True
    """
    shipped = _PACKAGE / "include"
    # A checkout, and so an editable install, has them beside the package.
    return str(shipped if shipped.is_dir() else _PACKAGE.parent / "include")


def include_flags() -> str:
    folders = [get_include(), sysconfig.get_path("include"), sysconfig.get_path("platinclude")]
    return shlex.join(f"-I{folder}" for folder in dict.fromkeys(folders))


def cmake_folder() -> str:
    return str(_PACKAGE / "cmake")
