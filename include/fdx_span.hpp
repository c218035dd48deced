// fdx::Span, for C++17 and CUDA. It needs neither Python nor the rest of fdx, so a .cu file can
// include this header alone.
#ifndef FDX_SPAN_HPP_
#define FDX_SPAN_HPP_

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FDX_HOST_DEVICE __host__ __device__
#else
#define FDX_HOST_DEVICE
#endif

namespace fdx {

// The elements of an array with N axes. It owns nothing, and a kernel takes it by value.
template <class T, int N>
struct Span {
  static_assert(N >= 0, "a Span has a fixed number of axes; name it, as in view.span<float, 2>()");

  T *data;                             // The first element.
  std::int64_t shape[N > 0 ? N : 1];   // C++ has no empty arrays.
  std::int64_t strides[N > 0 ? N : 1]; // In elements. A stride may be negative or zero.

  // One element. The indices are not checked against the shape.
  template <class... Index>
  FDX_HOST_DEVICE T &operator()(Index... index) const {
    static_assert(sizeof...(Index) == N, "give one index for each axis");
    static_assert((std::is_integral_v<Index> && ...), "an index must be an integer");
    const std::int64_t at[] = {static_cast<std::int64_t>(index)..., 0};
    std::int64_t offset = 0;
    for (int axis = 0; axis < N; axis++) offset += at[axis] * strides[axis];
    return data[offset];
  }

  FDX_HOST_DEVICE std::int64_t size() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < N; axis++) count *= shape[axis];
    return count;
  }
};

}  // namespace fdx

#endif
