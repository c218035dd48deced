// The bindings. They are built against no framework, and serve the arrays of any.
#include <fdx_nanobind.hpp>
#include <nanobind/stl/pair.h>

#include "rows.hpp"

namespace nb = nanobind;
using namespace nb::literals;

#ifdef WITH_CUDA
constexpr unsigned devices = fdx::on_cpu_or_cuda;
#else
constexpr unsigned devices = 0;
#endif

using Matrix = fdx::View<const fdx::OneOf<float, double>, 2, devices>;

// fdx::checked has brought all arguments to the device and the stream of x.
template <class Work>
void run(const Matrix &x, Work work) {
  if (x.size() == 0) return;
#ifdef WITH_CUDA
  if (x.on_gpu()) return launch(work, x.shape(0), x.device().device_id, x.stream());
#endif
  for (int64_t row = 0; row < x.shape(0); row++) work(row);
}

auto scan(const Matrix &decay, const Matrix &x) {
  auto h = fdx::empty(x);
  x.visit([&](auto zero) {
    using T = decltype(zero);
    run(x, Forward<T>{decay.span<T>(), x.span<T>(), h.span<T>()});
  });
  return h;
}

auto scan_backward(const Matrix &upstream, const Matrix &decay, const Matrix &x) {
  auto d_decay = fdx::empty(decay), d_x = fdx::empty(x);
  x.visit([&](auto zero) {
    using T = decltype(zero);
    run(x, Backward<T>{upstream.span<T>(), decay.span<T>(), x.span<T>(), d_decay.span<T>(),
                       d_x.span<T>()});
  });
  return std::pair{std::move(d_decay), std::move(d_x)};
}

NB_MODULE(_native, m) {
  fdx::init(m);
  auto x = fdx::Arg("x", "rows steps");
  auto decay = fdx::Arg("decay", "rows steps").dtype_of("x");
  auto upstream = fdx::Arg("upstream", "rows steps").dtype_of("x");
  nb::call_guard<nb::gil_scoped_release> without_gil;

  m.def("scan", fdx::checked(scan, decay, x), "decay"_a, "x"_a, without_gil,
        "h[:, t] = decay[:, t] * h[:, t - 1] + x[:, t], as an array of the type of x.");
  m.def("scan_backward", fdx::checked(scan_backward, upstream, decay, x), "upstream"_a, "decay"_a,
        "x"_a, without_gil, "The gradients of decay and x, from that of the result of scan.");
}
