// x * sigmoid(x) and its gradient, for float32 arrays of any framework, on the CPU or a GPU.
// On a GPU it runs on the caller's stream and never waits, so a graph capture can record it.
#include <fdx_api.h>

#include <cuda_runtime.h>
#include <math.h>

namespace {

// With an upstream gradient, the gradient with respect to x. Without, the value.
__host__ __device__ float silu_at(const float *x, const float *upstream, int64_t i) {
  float sigmoid = 1 / (1 + expf(-x[i]));
  return upstream ? upstream[i] * sigmoid * (1 + x[i] * (1 - sigmoid)) : x[i] * sigmoid;
}

__global__ void silu_kernel(const float *x, const float *upstream, float *out, int64_t count) {
  int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) out[i] = silu_at(x, upstream, i);
}

struct View : FDXView {
  View() : FDXView() {}
  View(const View &) = delete;
  ~View() { fdx_release(this); }
  float *data() const { return static_cast<float *>(tensor.data); }
};

cudaError_t launch(const View &x, const View &upstream, const View &out, int64_t count) {
  const int threads = 256;
  int before;
  cudaError_t status = cudaGetDevice(&before);
  if (status == cudaSuccess) status = cudaSetDevice(x.tensor.device.device_id);
  if (status != cudaSuccess) return status;
  silu_kernel<<<(count + threads - 1) / threads, threads, 0, static_cast<cudaStream_t>(x.stream)>>>(
      x.data(), upstream.data(), out.data(), count);
  status = cudaGetLastError();
  cudaSetDevice(before);
  return status;
}

PyObject *silu(PyObject *, PyObject *args) {
  const DLDataType float32 = {kDLFloat, 32, 1};
  FDXNeeds needs = {"x", float32, FDX_ANY_NDIM, 0, FDX_NEED_ROW_MAJOR | FDX_MAY_COPY, 0};
  PyObject *x_array, *upstream_array = nullptr;
  View x, upstream, out;
  if (!PyArg_ParseTuple(args, "O|O", &x_array, &upstream_array)) return nullptr;
  if (fdx_borrow(x_array, &needs, nullptr, &x) < 0) return nullptr;
  needs.name = "upstream", needs.ndim = x.tensor.ndim;
  if (upstream_array && fdx_borrow(upstream_array, &needs, &x, &upstream) < 0) return nullptr;

  int64_t count = 1;
  for (int axis = 0; axis < x.tensor.ndim; axis++) {
    count *= x.tensor.shape[axis];
    if (upstream_array && upstream.tensor.shape[axis] != x.tensor.shape[axis]) {
      return PyErr_Format(PyExc_ValueError, "x and upstream differ in axis %d", axis);
    }
  }
  if (fdx_empty(x_array, float32, x.tensor.ndim, x.tensor.shape, &x, &out) < 0) return nullptr;

  // fdx_empty has refused every device but the CPU and CUDA, and only CUDA has a stream.
  if (x.stream == nullptr) {
    for (int64_t i = 0; i < count; i++) out.data()[i] = silu_at(x.data(), upstream.data(), i);
  } else if (cudaError_t status = count ? launch(x, upstream, out, count) : cudaSuccess) {
    return PyErr_Format(PyExc_RuntimeError, "silu: %s", cudaGetErrorString(status));
  }
  return fdx_to_like(&out, x_array);
}

PyMethodDef methods[] = {{"silu", silu, METH_VARARGS, "silu(x[, upstream])"}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "silu", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit_silu() { return fdx_import() < 0 ? nullptr : PyModule_Create(&definition); }
