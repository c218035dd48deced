from fdx.frameworks.base cimport Framework, Reader


cdef Reader reader_for(object array)
cdef Framework load_framework(str name)
cdef Framework find_framework(str name)
cdef Reader protocol_reader(object array)
cdef list target_names()
cdef int add_framework(Framework framework) except -1
cdef list current_streams(int device)
