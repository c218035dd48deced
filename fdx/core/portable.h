/* What Cython cannot say, or says differently for each compiler and Python version. */
#ifndef FDX_PORTABLE_H_
#define FDX_PORTABLE_H_

#include <Python.h>
#include <stdint.h>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define FDX_THREAD_LOCAL __declspec(thread)
#define fdx_swap16 _byteswap_ushort
#define fdx_swap32 _byteswap_ulong
#define fdx_swap64 _byteswap_uint64
#define fdx_fetch_add(place, n) _InterlockedExchangeAdd64((volatile __int64 *)(place), (n))
#define fdx_exchange(place, n) _InterlockedExchange64((volatile __int64 *)(place), (n))
#define fdx_load_shared(place) fdx_fetch_add((place), 0)
static inline int fdx_mul_overflows(int64_t a, int64_t b, int64_t *out) {
  *out = (int64_t)((uint64_t)a * (uint64_t)b);
  return __mulh(a, b) != (*out >> 63);
}
static inline int fdx_add_overflows(int64_t a, int64_t b, int64_t *out) {
  *out = (int64_t)((uint64_t)a + (uint64_t)b);
  return ((a ^ *out) & (b ^ *out)) < 0;
}
#else
#define FDX_THREAD_LOCAL __thread
#define fdx_swap16 __builtin_bswap16
#define fdx_swap32 __builtin_bswap32
#define fdx_swap64 __builtin_bswap64
#define fdx_fetch_add(place, n) __atomic_fetch_add((place), (n), __ATOMIC_ACQ_REL)
#define fdx_exchange(place, n) __atomic_exchange_n((place), (n), __ATOMIC_ACQ_REL)
#define fdx_load_shared(place) __atomic_load_n((place), __ATOMIC_ACQUIRE)
#define fdx_mul_overflows(a, b, out) __builtin_mul_overflow((int64_t)(a), (int64_t)(b), (out))
#define fdx_add_overflows(a, b, out) __builtin_add_overflow((int64_t)(a), (int64_t)(b), (out))
#endif

/* One turn of a busy wait. Yielding instead would give a spinning neighbour a whole time slice. */
#if defined(_MSC_VER) && !defined(__clang__) && defined(_M_X64)
#define fdx_pause _mm_pause
#elif defined(__x86_64__)
#define fdx_pause __builtin_ia32_pause
#elif defined(__aarch64__)
#define fdx_pause() __asm__ __volatile__("isb")
#else
#define fdx_pause() ((void)0)
#endif

/* Transpose four rows of four 32-bit words, which no vectoriser does by itself. */
#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define FDX_HAS_TRANSPOSE 1
static inline void fdx_transpose4(char *out, int64_t out_pitch, const char *in, int64_t pitch) {
  __m128 rows[4];
  for (int i = 0; i < 4; i++) rows[i] = _mm_loadu_ps((const float *)(in + i * pitch));
  _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
  for (int i = 0; i < 4; i++) _mm_storeu_ps((float *)(out + i * out_pitch), rows[i]);
}
#elif defined(__aarch64__)
#include <arm_neon.h>
#define FDX_HAS_TRANSPOSE 1
static inline void fdx_transpose4(char *out, int64_t out_pitch, const char *in, int64_t pitch) {
#define FDX_ROW(i) vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)in + i * pitch))
  uint32x4x2_t even = vzipq_u32(FDX_ROW(0), FDX_ROW(2)), odd = vzipq_u32(FDX_ROW(1), FDX_ROW(3));
#undef FDX_ROW
  for (int i = 0; i < 2; i++, out += 2 * out_pitch) {
    uint32x4x2_t rows = vzipq_u32(even.val[i], odd.val[i]);
    vst1q_u8((uint8_t *)out, vreinterpretq_u8_u32(rows.val[0]));
    vst1q_u8((uint8_t *)out + out_pitch, vreinterpretq_u8_u32(rows.val[1]));
  }
}
#else
#define FDX_HAS_TRANSPOSE 0
#define fdx_transpose4(out, out_pitch, in, pitch) ((void)0)
#endif

/* Linux often wakes a thread on the waker's core, where it waits for milliseconds. Let `thread`
 * run wherever the caller may, except here. `*avoided` remembers the core, to spare the calls. */
#ifdef __linux__
#include <pthread.h>
#include <sched.h>
static inline void fdx_keep_off_this_core(unsigned long thread, int *avoided) {
  cpu_set_t cores;
  int here = sched_getcpu();
  if (here < 0 || here == *avoided || sched_getaffinity(0, sizeof(cores), &cores) != 0) return;
  CPU_CLR(here, &cores);
  if (CPU_COUNT(&cores)) pthread_setaffinity_np((pthread_t)thread, sizeof(cores), &cores);
  *avoided = here;
}
#else
#define fdx_keep_off_this_core(thread, avoided) ((void)0)
#endif

/* A thread may flush tiny floats to zero, as XLA's do, and the threads that it starts inherit that.
 * Between these two calls, arithmetic is IEEE 754's with rounding to the nearest. */
#if defined(__x86_64__) || defined(_M_X64)
typedef unsigned FDXFloatMode;
#define fdx_enter_ieee_mode(saved) (*(saved) = _mm_getcsr(), _mm_setcsr(0x1F80))
#define fdx_leave_ieee_mode(saved) _mm_setcsr(*(saved))
#elif defined(__aarch64__)
/* fesetenv would keep the bits of FPCR that replace NaNs and choose another format for halves. */
typedef uint64_t FDXFloatMode;
static inline FDXFloatMode fdx_swap_float_mode(FDXFloatMode wanted) {
  FDXFloatMode found;
  __asm__ __volatile__("mrs %0, fpcr" : "=r"(found));
  if (found != wanted) __asm__ __volatile__("msr fpcr, %0" : : "r"(wanted) : "memory");
  return found;
}
#define fdx_enter_ieee_mode(saved) (*(saved) = fdx_swap_float_mode(0))
#define fdx_leave_ieee_mode(saved) fdx_swap_float_mode(*(saved))
#else
#include <fenv.h>
typedef fenv_t FDXFloatMode;
#define fdx_enter_ieee_mode(saved) (fegetenv(saved), fesetenv(FE_DFL_ENV))
#define fdx_leave_ieee_mode(saved) fesetenv(saved)
#endif

/* The file of the shared library that holds a function, or NULL. */
#ifdef _WIN32
#define fdx_library_of(function) NULL
#else
#include <dlfcn.h>
static inline const char *fdx_library_of(void *function) {
  Dl_info found;
  return dladdr(function, &found) ? found.dli_fname : NULL;
}
#endif

#ifdef Py_GIL_DISABLED
#define FDX_FREE_THREADED 1
#else
#define FDX_FREE_THREADED 0
#endif

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

/* Drop a reference from any thread, with or without the GIL. Once the interpreter is shutting
 * down, a thread that asks for the GIL is killed or hangs, so the reference is left alone. */
static inline void fdx_decref_anywhere(PyObject *object) {
  PyThreadState *running = PyThreadState_GetUnchecked();
  if (running != NULL && running == PyGILState_GetThisThreadState()) {
    Py_DECREF(object);
  } else if (Py_IsInitialized()) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(gil);
  }
}

#endif
