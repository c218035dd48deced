// The arithmetic for one row, which the CPU and the GPU share. Spans allow any strides.
#pragma once

#include <fdx_span.hpp>

// h[t] = decay[t] * h[t - 1] + x[t], where h is 0 before the first step.
template <class T>
struct Forward {
  fdx::Span<const T, 2> decay, x;
  fdx::Span<T, 2> h;

  FDX_HOST_DEVICE void operator()(std::int64_t row) const {
    T state = 0;
    for (std::int64_t t = 0; t < x.shape[1]; t++) {
      h(row, t) = state = decay(row, t) * state + x(row, t);
    }
  }
};

// The gradients of decay and x, from that of h.
template <class T>
struct Backward {
  fdx::Span<const T, 2> upstream, decay, x;
  fdx::Span<T, 2> d_decay, d_x;

  FDX_HOST_DEVICE void operator()(std::int64_t row) const {
    Forward<T>{decay, x, d_decay}(row);  // Each d_decay[t] holds h[t] until it is overwritten.
    T carried = 0;
    for (std::int64_t t = x.shape[1] - 1; t >= 0; t--) {
      T total = d_x(row, t) = upstream(row, t) + carried;
      d_decay(row, t) = t > 0 ? total * d_decay(row, t - 1) : 0;
      carried = total * decay(row, t);
    }
  }
};

// Queues work(row) for each row on a CUDA stream.
template <class Work>
void launch(Work work, std::int64_t rows, int device, struct CUstream_st *stream);
