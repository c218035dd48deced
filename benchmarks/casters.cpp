// Functions that take arrays and do nothing, for signatures.py and casters.py. It is built once
// for each binding library. "own" takes that library's own array type.
#if __has_include(<nanobind/nanobind.h>)
#include <fdx_nanobind.hpp>
#include <nanobind/ndarray.h>
#else
#include <fdx_pybind11.hpp>
#include <pybind11/numpy.h>
#endif

using In = fdx::View<const float, 2>;
using Out = fdx::View<float, 2>;
using InAnywhere = fdx::View<const float, 2, fdx::on_cpu_or_cuda>;
using OutAnywhere = fdx::View<float, 2, fdx::on_cpu_or_cuda>;

template <class Module>
void define_views(Module &m) {
  fdx::init(m);
  m.def("by_reference", [](const In &, const In &, const Out &) {});
  m.def("by_value", [](In, In, Out) {});
  auto nothing = [](const InAnywhere &, const InAnywhere &, const OutAnywhere &) {};
  fdx::Arg a("a", "m k"), b("b", "k n"), out("out", "m n");
  m.def("checked", fdx::checked(nothing, a, b, out));
}

#ifdef NB_VERSION_MAJOR
namespace nb = nanobind;

NB_MODULE(with_nanobind, m) {
  using Any = nb::ndarray<nb::ro>;
  using Read = nb::ndarray<const float, nb::ndim<2>>;
  define_views(m);
  m.def("own", [](Read, Read, nb::ndarray<float, nb::ndim<2>>) {});
  m.def("one", [](Any) {});
  m.def("three", [](Any, Any, Any) {});
}
#else
PYBIND11_MODULE(with_pybind11, m) {
  using Array = pybind11::array_t<float>;
  define_views(m);
  m.def("own", [](Array, Array, Array) {});
}
#endif
