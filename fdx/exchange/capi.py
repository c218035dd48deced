"""Compiled extensions import the C API's table from here, as include/fdx_api.h tells them to."""

from fdx.core.later import c_api

table = c_api()
