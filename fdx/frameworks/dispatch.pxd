from fdx.frameworks.base cimport Framework, Reader


cdef Reader reader_for(object array)
cdef Framework load_framework(str name)
cdef Framework target_named(object target)
cdef list current_streams(int device)
