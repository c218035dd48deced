// The DLPack dtype of a C++ type, and sets of such types.
#ifndef FDX_DTYPES_HPP_
#define FDX_DTYPES_HPP_

#include <complex>
#include <type_traits>

#include "dlpack.h"

struct __half;         // From cuda_fp16.h.
struct __nv_bfloat16;  // From cuda_bf16.h.

namespace fdx {

// In place of an element type: any one of these. View::visit() then says which it is.
template <class... T>
struct OneOf {};

template <int Code, int Bits, int Lanes = 1>
struct DType {
  static constexpr DLDataType value = {Code, Bits, Lanes};
};

// To add a type: template <> struct fdx::DTypeOf<Half> : fdx::DType<kDLFloat, 16> {};
template <class T, class = void>
struct DTypeOf;

template <class T>
struct DTypeOf<T, std::enable_if_t<std::is_integral_v<T>>>
    : DType<std::is_signed_v<T> ? kDLInt : kDLUInt, 8 * sizeof(T)> {};
template <> struct DTypeOf<bool> : DType<kDLBool, 8> {};
template <> struct DTypeOf<float> : DType<kDLFloat, 32> {};
template <> struct DTypeOf<double> : DType<kDLFloat, 64> {};
template <> struct DTypeOf<std::complex<float>> : DType<kDLComplex, 64> {};
template <> struct DTypeOf<std::complex<double>> : DType<kDLComplex, 128> {};
template <> struct DTypeOf<__half> : DType<kDLFloat, 16> {};
template <> struct DTypeOf<__nv_bfloat16> : DType<kDLBfloat, 16> {};

namespace detail {

template <class T>
constexpr bool is_dtype(DLDataType dtype) {
  constexpr DLDataType own = DTypeOf<T>::value;
  return dtype.code == own.code && dtype.bits == own.bits && dtype.lanes == own.lanes;
}

// What an element type allows: one dtype, a set of them or, for void, any.
template <class T>
struct Allowed : Allowed<OneOf<T>> {};

template <class... T>
struct Allowed<OneOf<T...>> {
  static constexpr int count = sizeof...(T);
  static constexpr DLDataType list[] = {DTypeOf<T>::value..., {0, 0, 0}};
  static constexpr bool has([[maybe_unused]] DLDataType dtype) {
    return count == 0 || (is_dtype<T>(dtype) || ...);
  }
  using Set = OneOf<T...>;
};

template <>
struct Allowed<void> : Allowed<OneOf<>> {};

}  // namespace detail
}  // namespace fdx

#endif
