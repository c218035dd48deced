// What the casters of fdx_nanobind.hpp and fdx_pybind11.hpp share. Include one of those instead.
#ifndef FDX_CASTING_HPP_
#define FDX_CASTING_HPP_

#include "fdx.hpp"

#include <exception>

namespace fdx::detail {

enum class Loaded { yes, no, refused };

// A caster's step, with the GIL. With `no`, the binding library tries the next overload. With
// `refused`, a Python exception says why the array cannot be used, and no overload could use it.
// Overloads are tried twice, and only the second pass allows conversions.
template <class V>
Loaded load(V &view, PyObject *array, bool is_last_pass) noexcept {
  static_assert(!(V::static_needs & gpu_needs),
                "a View that may be on a GPU must share a device and a stream with the other "
                "arguments, so bind this function through fdx::checked");
  // Overloads differ in dtype and ndim, and comparing those here costs no exception.
  static constexpr FDXNeeds needs = [] {
    FDXNeeds loose = V::c_needs(nullptr);
    loose.dtype = {}, loose.ndim = any_ndim;
    return loose;
  }();
  if (Access::borrow<V::static_needs>(view, array, needs)) {
    bool has_ndim = V::static_ndim == any_ndim || V::static_ndim == view.ndim();
    return !view || (has_ndim && V::Allowed::has(view.dtype())) ? Loaded::yes : Loaded::no;
  }
  if (!PyErr_ExceptionMatches(PyExc_BufferError)) return Loaded::refused;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  bool is_final = is_last_pass && PyObject_HasAttrString(array, "shape");
  PyErr_Restore(type, value, traceback);
  if (is_final) return Loaded::refused;
  PyErr_Clear();
  return Loaded::no;
}

inline void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error &error) {
    error.restore();
  }
}

struct Text {
  constexpr void add(const char *text) {
    while (*text) chars[size++] = *text++;
  }
  constexpr void add(int number) {
    if (number >= 10) add(number / 10);
    chars[size++] = static_cast<char>('0' + number % 10);
  }
  char chars[512] = {};
  size_t size = 0;
};

// A View's type in a function's Python signature: typing.Annotated[object, "int8 array, ndim=2"].
template <class V>
constexpr Text describe() {
  constexpr const char *codes[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  Text text;
  text.add("typing.Annotated[object, \"");
  for (int index = 0; index < V::Allowed::count; index++) {
    DLDataType dtype = V::Allowed::list[index];
    text.add(index ? " or " : "");
    text.add(codes[dtype.code <= kDLBool ? int{dtype.code} : kDLFloat]);
    if (dtype.code != kDLBool) text.add(dtype.bits);
    if (dtype.lanes > 1) text.add("x"), text.add(dtype.lanes);
  }
  text.add(V::Allowed::count ? " array" : "array");
  if (V::static_ndim != any_ndim) text.add(", ndim="), text.add(V::static_ndim);
  text.add("\"]");
  return text;
}

// Both libraries take a name as an array of exactly its length.
template <class V, class = std::make_index_sequence<describe<V>().size>>
struct Name;

template <class V, size_t... Index>
struct Name<V, std::index_sequence<Index...>> {
  static constexpr Text text = describe<V>();
  static constexpr char chars[] = {text.chars[Index]..., 0};
};

}  // namespace fdx::detail

#endif
