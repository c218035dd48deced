from fdx.cuda.driver cimport Gpu, Handle


cdef enum:
    SLOT_BYTES = 4 << 20

cdef struct Slot:
    char* buffer
    Handle event  # It follows the last use of the buffer by the GPU.
    bint pending  # Only then may the event be asked about: a capture may have used it last.
    bint taken
    int gpu  # The event belongs to its context.


cdef int take_slots(Slot** taken, int wanted, Gpu gpu) except -1
cdef void return_slots(Slot** taken, int count) noexcept
cdef int poll_slot(Slot* slot) noexcept nogil
cdef int await_slot(Slot* slot) noexcept nogil
