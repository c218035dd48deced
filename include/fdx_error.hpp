// fdx::Error, and the two tools that let the C++ layer run with or without the GIL.
#ifndef FDX_ERROR_HPP_
#define FDX_ERROR_HPP_

#include <Python.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace fdx {
namespace detail {

// Holds the GIL for a scope. A thread that has it already pays a few nanoseconds.
class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  Gil(const Gil &) = delete;
  Gil &operator=(const Gil &) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Takes over a reference, which any thread may then copy and drop, also after Python has ended.
inline std::shared_ptr<PyObject> share(PyObject *object) {
  return {object, [](PyObject *last) {
            if (!Py_IsInitialized()) return;
            Gil gil;
            Py_XDECREF(last);
          }};
}

}  // namespace detail

// A Python exception on its way through C++: as a rule, one of fdx.errors. what() is its message.
class Error : public std::runtime_error {
 public:
  // Takes over the exception that is set. It needs the GIL, and so do the methods below.
  Error() : Error(fetch()) {}

  // The exception object, as a borrowed reference.
  PyObject *exception() const noexcept { return exception_.get(); }

  // Sets the exception again, and gives the NULL that a C function then returns to Python.
  PyObject *restore() const noexcept {
    PyErr_SetObject(reinterpret_cast<PyObject *>(Py_TYPE(exception())), exception());
    return nullptr;
  }

 private:
  explicit Error(std::shared_ptr<PyObject> exception)
      : std::runtime_error(message(exception.get())), exception_(std::move(exception)) {}

  static std::shared_ptr<PyObject> fetch() {
    PyObject *type, *value, *traceback;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, "fdx::Error, with no exception set");
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return detail::share(value);
  }

  static std::string message(PyObject *exception) {
    std::shared_ptr<PyObject> text = detail::share(PyObject_Str(exception));
    const char *utf8 = text ? PyUnicode_AsUTF8AndSize(text.get(), nullptr) : nullptr;
    PyErr_Clear();
    return utf8 ? utf8 : "a Python exception whose message cannot be read";
  }

  std::shared_ptr<PyObject> exception_;
};

}  // namespace fdx

#endif
