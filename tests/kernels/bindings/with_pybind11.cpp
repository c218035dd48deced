#include <fdx_pybind11.hpp>

#include <pybind11/stl.h>

namespace bind = pybind11;
#include "functions.hpp"

PYBIND11_MODULE(with_pybind11, m) { define_functions(m); }
