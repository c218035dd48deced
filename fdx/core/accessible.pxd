# Asking the system about an address, where touching it could crash.
from libc.stdint cimport uintptr_t


cdef extern from *:
    """
    /* The kernel touches the address for us, and answers with an error in place of a signal. */
    #if defined(__linux__)
    #include <errno.h>
    #include <linux/futex.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    static int fdx_accessible(uintptr_t address, int writing) {
      uint32_t own = 0, *word = (uint32_t *)(address & ~(uintptr_t)3);
      /* The write is an atomic "or 0", so it cannot undo another thread's store. */
      long status = writing
          ? syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
                    FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 1))
          : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &own, 0);
      return status >= 0 || errno != EFAULT;
    }
    #elif defined(_WIN32)
    #include <windows.h>
    static int fdx_accessible(uintptr_t address, int writing) {
      MEMORY_BASIC_INFORMATION page;
      DWORD write = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE;
      DWORD wanted = writing ? write : write | PAGE_READONLY | PAGE_EXECUTE_READ;
      return VirtualQuery((void *)address, &page, sizeof page) && page.State == MEM_COMMIT &&
             !(page.Protect & PAGE_GUARD) && (page.Protect & wanted);
    }
    #else
    #include <unistd.h>
    static int fdx_accessible(uintptr_t address, int writing) {
      int ends[2], readable;
      if (pipe(ends)) return 1;
      readable = write(ends[1], (void *)address, 1) == 1;
      close(ends[0]), close(ends[1]);
      return readable;
    }
    #endif
    """
    bint fdx_accessible(uintptr_t address, bint writing) nogil


cdef inline bint readable(const void* start, size_t size) noexcept:
    """For at most a page, so that the two ends cover it."""
    cdef uintptr_t first = <uintptr_t>start
    return fdx_accessible(first, False) and fdx_accessible(first + size - 1, False)
