// The same functions for both binding libraries. `bind` names one of them.
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace {

using fdx::Arg;
using fdx::View;
using In = View<const float, 2>;
using Out = View<float, 2>;
using Vector = View<const float, 1>;
using Real = View<const fdx::OneOf<float, double>, 1>;
using Bias = View<const fdx::OneOf<float, double>, 1, fdx::may_be_none>;
using Anywhere = View<const void, fdx::any_ndim, fdx::on_cpu_or_cuda>;

struct Half {
  uint16_t bits;
};

}  // namespace

template <>
struct fdx::DTypeOf<Half> : fdx::DType<kDLFloat, 16> {};

namespace {

In kept;  // It is destroyed after Python has ended.

void copy(const In &from, const Out &to) {
  for (int64_t i = 0; i < from.shape(0); i++) {
    for (int j = 0; j < from.shape(-1); j++) to(i, j) = from(i, j);
  }
}

Out scaled(In x, float factor) {
  auto out = fdx::empty(x);
  copy(x, out);
  for (int64_t i = 0; i < out.size(); i++) out.data()[i] *= factor;
  return out;
}

auto add(const Real &x, const Bias &bias) {
  auto out = fdx::empty(x);
  x.visit([&](auto zero) {
    using E = decltype(zero);
    fdx::Span<const E, 1> in = x.span<E>(), extra = bias.span<E>();
    for (int64_t i = 0; i < in.size(); i++) out.span<E>()(i) = in(i) + (bias ? extra(i) : zero);
  });
  return out;
}

template <class V>
std::vector<int64_t> layout(const V &x) {
  std::vector<int64_t> facts = {reinterpret_cast<intptr_t>(x.template data<void>())};
  for (int axis = 0; axis < x.ndim(); axis++) facts.push_back(x.stride(axis));
  return facts;
}

template <class T>
int dtype_bits(const View<const T> &x) { return x.dtype().bits; }

template <class Module>
void define_functions(Module &m) {
  using without_gil = bind::call_guard<bind::gil_scoped_release>;
  fdx::init(m);

  m.def("scaled", scaled);
  m.def("scaled_without_gil", scaled, without_gil());
  m.def("scaled_checked", fdx::checked(scaled, Arg("x", "n n")), without_gil());
  m.def("copy", fdx::checked(copy, Arg("from", "m n"), Arg("to", "m n").align(16)));
  m.def("add", fdx::checked(add, Arg("x", "n"), Arg("bias", "n").dtype_of("x")), bind::arg("x"),
        bind::arg("bias") = bind::none());
  m.def("clear", [](const View<float, 0> &x) { x() = 0; });

  m.def("any_layout", layout<View<const void>>);
  m.def("by_rows", layout<View<const float, 2, fdx::row_major>>);
  m.def("by_columns", layout<View<const float, 2, fdx::column_major | fdx::may_copy>>);
  m.def("streams", fdx::checked(
      [](const Anywhere &a, const Anywhere &b) {
        return std::pair{reinterpret_cast<intptr_t>(a.stream()),
                         reinterpret_cast<intptr_t>(b.stream())};
      }, "a", "b"));
  m.def("on_cuda", fdx::checked([](const View<const float, 1, fdx::on_cuda> &) {}, "x"));

  m.def("overloaded", dtype_bits<Half>);
  m.def("overloaded", dtype_bits<bool>);
  m.def("overloaded", dtype_bits<int32_t>);
  m.def("overloaded", dtype_bits<std::complex<double>>);
  m.def("overloaded", [](double) { return 0; });
  m.def("overloaded", [](const Vector &, double) { return 1; });
  m.def("overloaded", [](const In &, double) { return 2; });

  m.def("firsts", [](std::vector<Vector> all, std::optional<Vector> more) {
    float total = more ? (*more)(0) : 0;
    for (const Vector &x : all) total += x(0);
    return total;
  }, bind::arg("all"), bind::arg("more") = bind::none());
  m.def("same_and_new", [](In x) {
    auto counts = fdx::empty<int32_t>(x, {x.shape(1), 2});
    return std::pair{std::move(x), std::move(counts)};
  });
  m.def("empty", [](const In &x, std::vector<int64_t> shape) {
    return fdx::empty(x, static_cast<int>(shape.size()), shape.data());
  });
  m.def("misread", [](const View<const void> &x) { return x.span<const double, 1>()(0); });

  m.def("keep", [](In x) { kept = std::move(x); });
  m.def("read_kept", [] { return kept(kept.shape(0) - 1, kept.shape(1) - 1); });
  m.def("drop_on_a_thread", [] { std::thread([x = std::move(kept)] {}).join(); }, without_gil());
  m.def("why_not", [](bind::handle array) -> std::string {
    try {
      return In(array.ptr(), "by hand") ? "" : "empty";
    } catch (const fdx::Error &error) {
      return error.what();
    }
  });
  m.def("declare", [](std::string shape) { fdx::checked(scaled, Arg("x", shape.c_str())); });
}

}  // namespace
