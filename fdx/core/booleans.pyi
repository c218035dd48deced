# This module's interface is for Cython alone; see its .pxd file.
