#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;
using Any = nb::ndarray<nb::ro>;

NB_MODULE(bound, m) {
  m.def("one", [](Any) {});
  m.def("three", [](Any, Any, Any) {});
  m.def("last", [](nb::ndarray<const float, nb::ndim<1>> x) { return x(x.shape(0) - 1); });
  m.def("clear_first", [](nb::ndarray<float, nb::ndim<1>> x) { x(0) = 0; });
}
