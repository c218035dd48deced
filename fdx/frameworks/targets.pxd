from fdx.core.request cimport Request
from fdx.frameworks.base cimport Framework


cdef Framework target_named(object target)
cdef Framework framework_like(object like)


cdef inline int aim_at(object like, object source, Request* request) except -1:
    """Ask for the device of `like`. Inside a trace there is none."""
    cdef Framework consumer = <Framework>request.consumer
    if not (consumer.is_traced(like) or consumer.is_traced(source)):
        consumer.device_of(like, &request.device)
    return 0
