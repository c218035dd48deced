# The system calls of sharing. Elsewhere they only have to build, since pickling lives here too.
#
# They are made from compiled code, where no KeyboardInterrupt can come between getting a resource
# and storing it in the object that frees it.

from libc.stdint cimport int64_t


cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <sys/resource.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    /* By number, since glibc has had the function only from 2.27. 1 is MFD_CLOEXEC. */
    #define fdx_memory_file(name) ((int)syscall(SYS_memfd_create, name, 1))
    #define fdx_map(file, n) mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
    #define fdx_unmap munmap
    #define fdx_close close
    #define fdx_write_at pwrite
    #define fdx_process_id getpid
    static int fdx_lock_call(int file, int command, int kind, int64_t byte) {
      struct flock lock = {.l_type = kind, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
      return fcntl(file, command, &lock) ? -1 : lock.l_type != F_UNLCK;
    }
    #define fdx_lock_for_process(file, byte) fdx_lock_call(file, F_SETLK, F_RDLCK, byte)
    #define fdx_lock(file, byte) fdx_lock_call(file, F_OFD_SETLK, F_RDLCK, byte)
    #define fdx_unlock(file, byte) fdx_lock_call(file, F_OFD_SETLK, F_UNLCK, byte)
    #define fdx_is_locked(file, byte) fdx_lock_call(file, F_OFD_GETLK, F_WRLCK, byte)
    static int64_t fdx_most_descriptors(void) {
      struct rlimit limit;
      return getrlimit(RLIMIT_NOFILE, &limit) ? 0 : (int64_t)limit.rlim_cur;
    }
    #else
    #define fdx_memory_file(name) (-1)
    #define fdx_map(file, n) ((void *)-1)
    #define fdx_unmap(start, n) 0
    #define fdx_close(file) 0
    #define fdx_write_at(file, data, n, offset) (-1)
    #define fdx_process_id() 0
    #define fdx_lock_for_process(file, byte) (-1)
    #define fdx_lock(file, byte) (-1)
    #define fdx_unlock(file, byte) (-1)
    #define fdx_is_locked(file, byte) (-1)
    #define fdx_most_descriptors() 0
    #endif
    """
    int memory_file "fdx_memory_file"(const char* name)
    void* map_file "fdx_map"(int file, size_t nbytes)
    int unmap "fdx_unmap"(void* start, size_t nbytes)
    int close_file "fdx_close"(int file)
    int64_t write_at "fdx_write_at"(int file, const void* data, size_t nbytes, int64_t offset)
    int process_id "fdx_process_id"()
    # A forked child does not keep the first kind of lock. The second belongs to the descriptor.
    int lock_for_process "fdx_lock_for_process"(int file, int64_t byte)
    int lock_byte "fdx_lock"(int file, int64_t byte)
    int unlock_byte "fdx_unlock"(int file, int64_t byte)
    int is_locked "fdx_is_locked"(int file, int64_t byte)
    int64_t most_descriptors "fdx_most_descriptors"()
