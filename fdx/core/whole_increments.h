/* setup.py puts this before every module. Python 3.12 and 3.13 add to half of a reference count and
 * subtract from all of it. A wide load just after a narrow store stalls an x86 core, and Cython's
 * code is full of such pairs, so this adds to all of it. An immortal object is left alone. */
#ifndef FDX_WHOLE_INCREMENTS_H_
#define FDX_WHOLE_INCREMENTS_H_

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#if PY_MINOR_VERSION >= 12 && PY_MINOR_VERSION <= 13 && !defined(Py_GIL_DISABLED) && \
    !defined(Py_REF_DEBUG)
static inline PyObject *fdx_new_reference(PyObject *object) {
  if (!_Py_IsImmortal(object)) object->ob_refcnt++;
  return object;
}
#undef Py_INCREF
#undef Py_NewRef
#define Py_INCREF(object) ((void)fdx_new_reference((PyObject *)(object)))
#define Py_NewRef(object) fdx_new_reference((PyObject *)(object))
#endif

#endif
