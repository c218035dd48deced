// fdx::View as a parameter and a result of pybind11 functions. Call fdx::init(m) in the module.
#ifndef FDX_PYBIND11_HPP_
#define FDX_PYBIND11_HPP_

#include <pybind11/pybind11.h>

#include "fdx_casting.hpp"

namespace fdx {

// Loads fdx's table, and lets each fdx::Error reach Python as the exception that it holds.
inline void init(const pybind11::module_ &) {
  if (fdx_import() < 0) throw pybind11::error_already_set();
  pybind11::register_local_exception_translator(detail::translate);
}

}  // namespace fdx

namespace pybind11::detail {

template <class T, int N, unsigned Needs>
struct type_caster<fdx::View<T, N, Needs>> {
  using Value = fdx::View<T, N, Needs>;
  PYBIND11_TYPE_CASTER(Value, const_name(fdx::detail::Name<Value>::chars));

  bool load(handle source, bool converts) {
    fdx::detail::Loaded loaded = fdx::detail::load(value, source.ptr(), converts);
    if (loaded == fdx::detail::Loaded::refused) throw fdx::Error();
    return loaded == fdx::detail::Loaded::yes;
  }

  static handle cast(const Value &view, return_value_policy, handle) { return view.to_python(); }
};

template <class V>
struct type_caster<fdx::detail::Unchecked<V>> {
  PYBIND11_TYPE_CASTER(fdx::detail::Unchecked<V>, const_name(fdx::detail::Name<V>::chars));

  bool load(handle source, bool) {
    value = source.ptr();
    return true;
  }
};

}  // namespace pybind11::detail

#endif
