// The C++17 layer of fdx: fdx::View, fdx::Span, fdx::empty, fdx::Error and, here, fdx::checked.
// There is nothing to link. With a binding library, include fdx_nanobind.hpp or fdx_pybind11.hpp.
#ifndef FDX_HPP_
#define FDX_HPP_

#include "fdx_view.hpp"

#include <functional>
#include <string>

namespace fdx {

// What fdx::checked must know of an argument beyond its View type. The fields are fdx.Arg's.
class Arg {
 public:
  Arg(const char *name, const char *shape = nullptr) : name_(name), shape_(shape) {}
  Arg &dtype_of(const char *other) { return dtype_of_ = other, *this; }
  Arg &align(uint32_t bytes) { return alignment_ = bytes, *this; }

  // The same for the C API, as an argument of the type V.
  template <class V>
  FDXArg c_arg() const {
    const DLDataType *set = V::Allowed::count > 1 ? V::Allowed::list : nullptr;
    FDXArg arg = {V::c_needs(name_), shape_, set, dtype_of_, (V::static_needs & may_be_none) != 0};
    arg.needs.alignment = alignment_;
    return arg;
  }

 private:
  const char *name_, *shape_, *dtype_of_ = nullptr;
  uint32_t alignment_ = 0;
};

namespace detail {

template <class Parameter>
inline constexpr bool is_view = std::is_base_of_v<ViewBase, std::decay_t<Parameter>>;

// What a checked function takes in place of the View V: the array itself, as a borrowed reference.
template <class V>
struct Unchecked {
  Unchecked(PyObject *given = nullptr) : array(given) {}
  PyObject *array;
};

// One parameter during a call. Any but a View is passed on as it came.
template <class Parameter, bool = is_view<Parameter>>
struct Slot {
  using Given = Parameter;
  Slot(std::remove_reference_t<Parameter> &given) : value(given) {}
  std::remove_reference_t<Parameter> &value;
};

template <class Parameter>
struct Slot<Parameter, true> {
  using Given = Unchecked<std::decay_t<Parameter>>;
  Slot(Given given) : array(given.array) {}
  PyObject *array;
  std::decay_t<Parameter> value;
};

template <class Function, class Signature>
class Checked;

template <class Function, class Result, class... Parameter>
class Checked<Function, std::function<Result(Parameter...)>> {
  static constexpr int count = (0 + ... + is_view<Parameter>);
  static_assert(count > 0, "fdx::checked is for a function that takes an fdx::View");
  static_assert(!is_view<Result> || !std::is_reference_v<Result>,
                "return a View by value: the arguments end with the call");

 public:
  template <size_t Count>
  Checked(Function function, const Arg (&args)[Count]) : function_(std::move(function)) {
    static_assert(Count == count, "give one fdx::Arg for each View, in the same order");
    FDXArg declared[count];
    int next = 0;
    (declare<Parameter>(args, declared, next), ...);
    Gil gil;
    PyObject *signature = fdx_signature(declared, count);
    if (!signature) throw Error();
    signature_ = share(signature);
    for (int view = 0; view < count; view++) names_[view] = declared[view].needs.name;
  }

  Result operator()(typename Slot<Parameter>::Given... given) const {
    return call(Slot<Parameter>(given)...);
  }

 private:
  template <class P>
  static void declare(const Arg *args, FDXArg *declared, int &next) {
    if constexpr (is_view<P>) {
      declared[next] = args[next].c_arg<std::decay_t<P>>();
      next++;
    }
  }

  // The views of one call. They are released together, so that the GIL is asked for only once.
  struct Views {
    template <class P, bool IsView>
    void add([[maybe_unused]] Slot<P, IsView> &slot) {
      if constexpr (IsView) {
        arrays[added] = slot.array, views[added] = &slot.value;
        raw[added++] = Access::raw(slot.value);
      }
    }
    ~Views() {
      Gil gil;
      for (ViewBase *view : views) Access::drop(*view);
    }
    PyObject *arrays[count];
    ViewBase *views[count];
    FDXView *raw[count];
    int added = 0;
  };

  Result call(Slot<Parameter> &&...slot) const {
    Views all;
    (all.add(slot), ...);
    {
      Gil gil;
      if (fdx_borrow_all(signature_.get(), all.arrays, all.raw, count) < 0) throw Error();
      for (int view = 0; view < count; view++) Access::hold(*all.views[view], all.arrays[view]);
      for (int view = 0; view < count; view++) {
        if (!Access::check_device(*all.views[view], names_[view].c_str())) throw Error();
      }
    }
    return function_(static_cast<Parameter &&>(slot.value)...);
  }

  Function function_;
  std::shared_ptr<PyObject> signature_;
  std::string names_[count];
};

}  // namespace detail

// The function, with its Views checked together, as an fdx.Signature does: the names in shapes must
// agree, and all arrays come to one device and one stream. Give an Arg for each View:
//   m.def("matmul", fdx::checked(matmul, fdx::Arg("a", "m k"), fdx::Arg("b", "k n")));
// The result takes a PyObject* for each View, and the other parameters as they are. It throws
// fdx::Error for a declaration that is not valid, and from a call for an array that does not fit.
template <class Function, class... Args>
auto checked(Function function, const Args &...args) {
  const Arg list[] = {args...};
  return detail::Checked<Function, decltype(std::function{function})>(std::move(function), list);
}

}  // namespace fdx

#endif
