# The public Cython API. The .pxd files outside fdx/abi are private, and change without notice.

from fdx.abi.api cimport *  # no-cython-lint
from fdx.abi.context cimport *  # no-cython-lint
from fdx.abi.dlpack cimport *  # no-cython-lint
