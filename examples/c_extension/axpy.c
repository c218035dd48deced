/* axpy(a, x, y) returns a * x + y for float32 vectors of any framework, in the type of x. */
#include <fdx_api.h>

/* x may have any stride, and y is copied if need be. Their shapes share n, so they must agree. */
static const FDXArg ARGS[] = {
    /* The needs are the name, dtype, ndim, device, flags and alignment. */
    {.needs = {"x", {kDLFloat, 32, 1}, 1, kDLCPU, 0, 0}, .shape = "n"},
    {.needs = {"y", {kDLFloat, 32, 1}, 1, kDLCPU, FDX_NEED_ROW_MAJOR | FDX_MAY_COPY, 0},
     .shape = "n"},
};
static PyObject *signature;

static void kernel(float a, const float *x, int64_t step, const float *y, float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = a * x[i * step] + y[i];
}

static PyObject *axpy(PyObject *module, PyObject *args) {
  PyObject *arrays[2], *result = NULL;
  FDXView x, y, out, *views[] = {&x, &y};
  float a;
  (void)module;
  if (!PyArg_ParseTuple(args, "fOO", &a, &arrays[0], &arrays[1])) return NULL;
  if (fdx_borrow_all(signature, arrays, views, 2) < 0) return NULL;
  if (fdx_empty(arrays[0], x.tensor.dtype, 1, x.tensor.shape, &x, &out) < 0) goto done;

  Py_BEGIN_ALLOW_THREADS
  kernel(a, x.tensor.data, x.tensor.strides[0], y.tensor.data, out.tensor.data, x.tensor.shape[0]);
  Py_END_ALLOW_THREADS
  result = fdx_to_like(&out, arrays[0]);
done:
  fdx_release(&x);
  fdx_release(&y);
  fdx_release(&out);
  return result;
}

static PyMethodDef methods[] = {{"axpy", axpy, METH_VARARGS, "a * x + y"}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "axpy", .m_methods = methods};

PyMODINIT_FUNC PyInit_axpy(void) {
  signature = fdx_signature(ARGS, 2); /* It loads fdx's table too. */
  return signature == NULL ? NULL : PyModule_Create(&definition);
}
