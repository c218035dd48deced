// fdx::View, which holds an array of any framework, and fdx::empty, which makes an output.
// Every call here takes the GIL if it needs it, and throws fdx::Error for what fdx refuses.
#ifndef FDX_VIEW_HPP_
#define FDX_VIEW_HPP_

#include <Python.h>

#include <cstring>
#include <stdexcept>
#include <utility>

#include "fdx_api.h"
#include "fdx_dtypes.hpp"
#include "fdx_error.hpp"
#include "fdx_span.hpp"

struct CUstream_st;  // What a cudaStream_t points to.

namespace fdx {

inline constexpr int any_ndim = FDX_ANY_NDIM;

// The third parameter of a View. Join them with |.
enum Need : unsigned {
  row_major = FDX_NEED_ROW_MAJOR,
  column_major = FDX_NEED_COLUMN_MAJOR,
  may_copy = FDX_MAY_COPY,  // Meet the other needs by a copy, where sharing cannot.
  on_cuda = 1u << 16,       // Without this or the next, the array must be on the CPU.
  on_cpu_or_cuda = 1u << 17,
  may_be_none = 1u << 18,  // None gives an empty View.
};

namespace detail {
inline constexpr unsigned gpu_needs = on_cuda | on_cpu_or_cuda;
struct Access;
}  // namespace detail

// The part of a View that does not depend on its parameters.
class ViewBase {
 public:
  // False for an empty View: one that is new, released, moved from or made from None.
  explicit operator bool() const noexcept { return raw_.owner != nullptr; }

  int ndim() const noexcept { return raw_.tensor.ndim; }
  // A negative axis counts from the end. Strides count elements, and may be negative or zero.
  int64_t shape(int axis) const noexcept { return raw_.tensor.shape[from_start(axis)]; }
  int64_t stride(int axis) const noexcept { return raw_.tensor.strides[from_start(axis)]; }
  int64_t size() const noexcept {
    int64_t count = *this ? 1 : 0;
    for (int axis = 0; axis < ndim(); axis++) count *= shape(axis);
    return count;
  }
  DLDataType dtype() const noexcept { return raw_.tensor.dtype; }
  DLDevice device() const noexcept { return raw_.tensor.device; }
  bool on_gpu() const noexcept {
    return device().device_type == kDLCUDA || device().device_type == kDLCUDAManaged;
  }
  // The cudaStream_t on which to launch, during the call that made the view. NULL on the CPU.
  CUstream_st *stream() const noexcept { return static_cast<CUstream_st *>(raw_.stream); }
  // For the C API. It stays this object's to release.
  const FDXView &c_view() const noexcept { return raw_; }

  // A new reference: an output in the caller's type, an argument as it was passed, or None.
  // For an output, call it only once the work that fills it is queued.
  PyObject *to_python() const {
    detail::Gil gil;
    PyObject *array = new_reference();
    if (!array) throw Error();
    return array;
  }

  // Lets go of the array before the destructor would. Queue the work on it first.
  void release() noexcept {
    if (!*this || !Py_IsInitialized()) return;
    detail::Gil gil;
    drop();
  }

 protected:
  ViewBase() noexcept { clear(); }
  ViewBase(ViewBase &&other) noexcept { take(other); }
  ViewBase &operator=(ViewBase &&other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }
  ~ViewBase() { release(); }

 private:
  friend detail::Access;

  int from_start(int axis) const noexcept { return axis < 0 ? axis + ndim() : axis; }

  void clear() noexcept {
    raw_.tensor = {};
    raw_.flags = 0, raw_.stream = nullptr, raw_.owner = array_ = nullptr;
  }

  void take(ViewBase &other) noexcept {
    std::memcpy(&raw_, &other.raw_, sizeof raw_);
    array_ = other.array_;
    if (raw_.tensor.shape == other.raw_.axes) {
      raw_.tensor.shape = raw_.axes;
      raw_.tensor.strides = raw_.axes + (other.raw_.tensor.strides - other.raw_.axes);
    }
    other.clear();
  }

  // These two need the GIL.
  void drop() noexcept {
    PyObject *owner = raw_.owner, *array = array_;
    clear();
    Py_XDECREF(owner);
    Py_XDECREF(array);
  }

  PyObject *new_reference() const noexcept {
    if (*this && raw_.is_new) return fdx_to_like(&raw_, array_);
    return Py_NewRef(*this ? array_ : Py_None);
  }

  FDXView raw_;
  PyObject *array_;  // What was borrowed, or for an output the array whose type it gets.
};

namespace detail {

// For the other headers of this layer. Each function needs the GIL. On failure it sets a Python
// exception, leaves the view empty, and returns false or NULL.
struct Access {
  static FDXView *raw(ViewBase &view) noexcept { return &view.raw_; }
  static void drop(ViewBase &view) noexcept { view.drop(); }
  static PyObject *new_reference(const ViewBase &view) noexcept { return view.new_reference(); }

  // Completes a view that the C API has filled from, or for, this array.
  static void hold(ViewBase &view, PyObject *array) noexcept {
    if (view) view.array_ = Py_NewRef(array);
  }

  // An FDXNeeds can name only one type of device, so "the CPU or CUDA" is checked here.
  static bool check_device(ViewBase &view, const char *name) noexcept {
    int type = view.device().device_type;
    if (!view || view.on_gpu() || type == kDLCPU || type == kDLCUDAHost) return true;
    view.drop();
    PyObject *errors = PyImport_ImportModule("fdx.errors");
    PyObject *kind = errors ? PyObject_GetAttrString(errors, "UnsupportedDeviceError") : nullptr;
    if (kind) {
      PyErr_Format(kind, "argument '%s': expected device cpu or cuda, and got DLPack's device %d",
                   name ? name : "?", type);
    }
    Py_XDECREF(kind);
    Py_XDECREF(errors);
    return false;
  }

  template <unsigned Needs>
  static bool borrow(ViewBase &view, PyObject *array, const FDXNeeds &needs) noexcept {
    if ((Needs & may_be_none) && array == Py_None) return true;
    if (fdx_borrow(array, &needs, nullptr, &view.raw_) < 0) {
      view.clear();
      return false;
    }
    hold(view, array);
    return !(Needs & on_cpu_or_cuda) || check_device(view, needs.name);
  }

  static bool allocate(ViewBase &view, const ViewBase &like, DLDataType dtype, int ndim,
                       const int64_t *shape) noexcept {
    if (fdx_empty(like.array_, dtype, ndim, shape, &like.raw_, &view.raw_) < 0) return false;
    hold(view, like.array_);
    return true;
  }
};

}  // namespace detail

// An array that has been checked, and whose memory stays valid until the View is destroyed.
//   T      the element type, OneOf<...>, or void for any. Unless it is const, the array must be
//          writable, and is never copied.
//   N      the number of axes.
//   Needs  from Need. Without row_major or column_major, any strides are accepted.
template <class T, int N = any_ndim, unsigned Needs = 0>
class View : public ViewBase {
  static_assert(std::is_const_v<T> || !(Needs & may_copy),
                "a writable View cannot allow a copy: the writes would be lost");
  static_assert(!(Needs & row_major) || !(Needs & column_major), "choose one order");

  using Element = std::remove_const_t<T>;
  template <class E>
  using Qualified = std::conditional_t<std::is_const_v<T>, const E, E>;

 public:
  using Allowed = detail::Allowed<Element>;
  static constexpr int static_ndim = N;
  static constexpr unsigned static_needs = Needs;

  // The same needs for the C API. A set of dtypes does not fit in them.
  static constexpr FDXNeeds c_needs(const char *name) {
    unsigned writable = std::is_const_v<T> ? 0 : FDX_NEED_WRITABLE;
    int device = Needs & on_cpu_or_cuda ? 0 : Needs & on_cuda ? kDLCUDA : kDLCPU;
    unsigned flags = (Needs & (row_major | column_major | may_copy)) | writable | FDX_NEED_LASTING;
    return {name, Allowed::count == 1 ? Allowed::list[0] : DLDataType{}, N, device, flags, 0};
  }

  View() noexcept {}

  // Checks one array. The name is for error messages. For several arrays, see fdx::checked.
  explicit View(PyObject *array, const char *name = nullptr) {
    static_assert(Allowed::count <= 1, "a set of dtypes needs fdx::checked or a caster");
    detail::Gil gil;
    if (!detail::Access::borrow<Needs>(*this, array, c_needs(name))) throw Error();
  }

  // The first element. Of a set of types, name the one that the array has.
  template <class E = Element>
  Qualified<E> *data() const {
    if constexpr (!std::is_void_v<E>) {
      using Wanted = detail::Allowed<std::remove_const_t<E>>;
      static_assert(Wanted::count == 1, "name one type, as in view.data<float>()");
      static_assert(8 * sizeof(E) == Wanted::list[0].bits * Wanted::list[0].lanes,
                    "this type's size is not that of its DTypeOf");
      if (!std::is_same_v<E, Element> && *this && !Wanted::has(dtype())) {
        throw std::invalid_argument("this fdx::View was read as a type that its array is not");
      }
    }
    return static_cast<Qualified<E> *>(c_view().tensor.data);
  }

  // The elements, for host or device code. An empty View gives a Span of zeros.
  template <class E = Element, int M = N>
  Span<Qualified<E>, M> span() const {
    Span<Qualified<E>, M> span{data<E>(), {}, {}};
    if (!*this) return span;
    if (M != N && M != ndim()) {
      throw std::invalid_argument("this fdx::View was read with another number of axes");
    }
    for (int axis = 0; axis < M; axis++) {
      span.shape[axis] = shape(axis), span.strides[axis] = stride(axis);
    }
    // A stride that the compiler knows lets it vectorise a loop.
    if constexpr (M > 0 && (Needs & row_major)) span.strides[M - 1] = 1;
    if constexpr (M > 0 && (Needs & column_major)) span.strides[0] = 1;
    return span;
  }

  // One element. In a loop, a span() taken before it is faster.
  template <class... Index>
  auto &operator()(Index... index) const {
    static_assert(!(Needs & detail::gpu_needs), "this View may be on a GPU; use its span()");
    return span<Element, sizeof...(Index)>()(index...);
  }

  // Calls function(E{}), where E is the type in OneOf<...> that the array has.
  template <class Function>
  decltype(auto) visit(Function &&function) const {
    return visit(function, typename Allowed::Set{});
  }

 private:
  template <class Function, class First, class... Rest>
  decltype(auto) visit(Function &function, OneOf<First, Rest...>) const {
    if constexpr (sizeof...(Rest) > 0) {
      if (!detail::is_dtype<First>(dtype())) return visit(function, OneOf<Rest...>{});
    }
    return function(First{});
  }
};

namespace detail {

// An output has the type E, or else that of its model, and can be on the devices that that can.
template <class E, class T, int N, unsigned Needs>
using Output =
    View<std::conditional_t<std::is_void_v<E>, std::remove_const_t<T>, E>, N, Needs & gpu_needs>;

template <class E, class Made>
Made make_output(const ViewBase &like, int ndim, const int64_t *shape) {
  DLDataType dtype = like.dtype();
  if constexpr (!std::is_void_v<E>) dtype = DTypeOf<E>::value;
  Made made;
  Gil gil;
  if (!Access::allocate(made, like, dtype, ndim, shape)) throw Error();
  return made;
}

}  // namespace detail

// A row-major output that is not initialised, from the library of like, on its device and stream.
// It has like's dtype unless you name one: fdx::empty<int32_t>(x, {rows, columns}).
template <class E = void, class T, int M, unsigned Needs, size_t N>
auto empty(const View<T, M, Needs> &like, const int64_t (&shape)[N]) {
  return detail::make_output<E, detail::Output<E, T, N, Needs>>(like, N, shape);
}

// The same, with a number of axes that is known only at run time.
template <class E = void, class T, int M, unsigned Needs>
auto empty(const View<T, M, Needs> &like, int ndim, const int64_t *shape) {
  return detail::make_output<E, detail::Output<E, T, any_ndim, Needs>>(like, ndim, shape);
}

// The same, with the shape of like.
template <class E = void, class T, int M, unsigned Needs>
auto empty(const View<T, M, Needs> &like) {
  const DLTensor &model = like.c_view().tensor;
  return detail::make_output<E, detail::Output<E, T, M, Needs>>(like, model.ndim, model.shape);
}

}  // namespace fdx

#endif
