/* axpy(a, x, y) returns a * x + y for float32 vectors of any framework, in the type of x. */
#include <fdx_api.h>

/* name, dtype, ndim, device, flags, alignment. x may have any stride, and y is copied if need be. */
static const FDXNeeds X = {"x", {kDLFloat, 32, 1}, 1, kDLCPU, 0, 0};
static const FDXNeeds Y = {"y", {kDLFloat, 32, 1}, 1, kDLCPU, FDX_NEED_ROW_MAJOR | FDX_MAY_COPY, 0};

static void kernel(float a, const float *x, int64_t step, const float *y, float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = a * x[i * step] + y[i];
}

static PyObject *axpy(PyObject *module, PyObject *args) {
  PyObject *x_array, *y_array, *result = NULL;
  FDXView x = {0}, y = {0}, out = {0};
  float a;
  (void)module;
  if (!PyArg_ParseTuple(args, "fOO", &a, &x_array, &y_array)) return NULL;
  if (fdx_borrow(x_array, &X, NULL, &x) < 0 || fdx_borrow(y_array, &Y, &x, &y) < 0) goto done;
  if (x.tensor.shape[0] != y.tensor.shape[0]) {
    PyErr_SetString(PyExc_ValueError, "x and y must have the same length");
    goto done;
  }
  if (fdx_empty(x_array, X.dtype, 1, x.tensor.shape, &x, &out) < 0) goto done;

  Py_BEGIN_ALLOW_THREADS
  kernel(a, x.tensor.data, x.tensor.strides[0], y.tensor.data, out.tensor.data, x.tensor.shape[0]);
  Py_END_ALLOW_THREADS
  result = fdx_to_like(&out, x_array);
done:
  fdx_release(&x);
  fdx_release(&y);
  fdx_release(&out);
  return result;
}

static PyMethodDef methods[] = {{"axpy", axpy, METH_VARARGS, "a * x + y"}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "axpy", .m_methods = methods};

PyMODINIT_FUNC PyInit_axpy(void) { return fdx_import() < 0 ? NULL : PyModule_Create(&definition); }
