// fdx::View as a parameter and a result of nanobind functions. Call fdx::init(m) in NB_MODULE.
#ifndef FDX_NANOBIND_HPP_
#define FDX_NANOBIND_HPP_

#include <nanobind/nanobind.h>

#include "fdx_casting.hpp"

namespace fdx {

// Loads fdx's table, and lets each fdx::Error reach Python as the exception that it holds.
inline void init(const nanobind::module_ &) {
  if (fdx_import() < 0) throw nanobind::python_error();
  nanobind::register_exception_translator(
      [](const std::exception_ptr &thrown, void *) { detail::translate(thrown); });
}

}  // namespace fdx

namespace nanobind::detail {

template <class T, int N, unsigned Needs>
struct type_caster<fdx::View<T, N, Needs>> {
  using Value = fdx::View<T, N, Needs>;
  static constexpr auto Name = const_name(fdx::detail::Name<Value>::chars);
  template <class Wanted>
  using Cast = movable_cast_t<Wanted>;

  // It must not throw, so a refusal is kept until nanobind asks for the value.
  bool from_python(handle source, uint32_t flags, cleanup_list *) noexcept {
    bool converts = flags & static_cast<uint32_t>(cast_flags::convert);
    fdx::detail::Loaded loaded = fdx::detail::load(value, source.ptr(), converts);
    if (loaded == fdx::detail::Loaded::refused) refusal = std::make_exception_ptr(fdx::Error());
    return loaded != fdx::detail::Loaded::no;
  }

  static handle from_cpp(const Value &view, rv_policy, cleanup_list *) noexcept {
    return fdx::detail::Access::new_reference(view);
  }

  template <class>
  bool can_cast() const noexcept { return !refusal; }
  explicit operator Value *() { return &get(); }
  explicit operator Value &() { return get(); }
  explicit operator Value &&() { return std::move(get()); }

  // A caster has the GIL, so it need not ask for it as the View's destructor would.
  ~type_caster() { fdx::detail::Access::drop(value); }

 private:
  Value &get() {
    if (refusal) std::rethrow_exception(refusal);
    return value;
  }

  Value value;
  std::exception_ptr refusal;
};

template <class V>
struct type_caster<fdx::detail::Unchecked<V>> {
  NB_TYPE_CASTER(fdx::detail::Unchecked<V>, const_name(fdx::detail::Name<V>::chars))

  bool from_python(handle source, uint32_t, cleanup_list *) noexcept {
    value = source.ptr();
    return true;
  }
};

}  // namespace nanobind::detail

#endif
