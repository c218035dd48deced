#include <fdx_nanobind.hpp>

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace bind = nanobind;
#include "functions.hpp"

NB_MODULE(with_nanobind, m) {
  define_functions(m);
  // nanobind's own array type, which must take an fdx.Tensor.
  m.def("last", [](bind::ndarray<const float, bind::ndim<1>> x) { return x(x.shape(0) - 1); });
  m.def("clear_first", [](bind::ndarray<float, bind::ndim<1>> x) { x(0) = 0; });
}
