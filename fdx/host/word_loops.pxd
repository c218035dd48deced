# The innermost loops of a copy on the host. A word is 1, 2, 4, 8 or 16 bytes.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fdx.core.portable cimport HAS_TRANSPOSE, swap16, swap32, swap64, transpose4


cdef inline void spread_words(
    char* out, int64_t pitch, const char* source, int64_t stride, int64_t count, size_t word
) noexcept nogil:
    """Inlined with a constant `word`, each memcpy is one unaligned load and store."""
    while count >= 4:
        memcpy(out, source, word)
        memcpy(out + pitch, source + stride, word)
        memcpy(out + 2 * pitch, source + 2 * stride, word)
        memcpy(out + 3 * pitch, source + 3 * stride, word)
        out, source, count = out + 4 * pitch, source + 4 * stride, count - 4
    while count:
        memcpy(out, source, word)
        out, source, count = out + pitch, source + stride, count - 1


cdef inline void copy_words(
    char* out, const char* source, int64_t count, int64_t stride, size_t word
) noexcept nogil:
    cdef int64_t index
    cdef char repeated[16]
    if stride == -<int64_t>word:  # With a constant stride, the compiler vectorises.
        for index in range(count):
            memcpy(out + index * word, source - index * word, word)
        return
    if stride == 0:
        memcpy(repeated, source, word)
        for index in range(count):
            memcpy(out + index * word, repeated, word)
        return
    if stride == 2 * <int64_t>word:
        for index in range(count):
            memcpy(out + index * word, source + 2 * index * word, word)
        return
    spread_words(out, word, source, stride, count, word)


cdef inline void copy_run(
    char* out, const char* source, int64_t count, int64_t stride, int word
) noexcept nogil:
    if stride == word and count > 4:
        memcpy(out, source, count * word)
    elif word == 1:
        copy_words(out, source, count, stride, 1)
    elif word == 2:
        copy_words(out, source, count, stride, 2)
    elif word == 4:
        copy_words(out, source, count, stride, 4)
    elif word == 8:
        copy_words(out, source, count, stride, 8)
    else:
        copy_words(out, source, count, stride, 16)


cdef inline void spread_run(
    char* out, int64_t pitch, const char* source, int64_t stride, int64_t count, int word
) noexcept nogil:
    """Copy words that lie `stride` bytes apart to places `pitch` bytes apart."""
    if word == 1:
        spread_words(out, pitch, source, stride, count, 1)
    elif word == 2:
        spread_words(out, pitch, source, stride, count, 2)
    elif word == 4:
        spread_words(out, pitch, source, stride, count, 4)
    elif word == 8:
        spread_words(out, pitch, source, stride, count, 8)
    else:
        spread_words(out, pitch, source, stride, count, 16)


cdef inline void transpose_words(
    char* out, int64_t out_pitch, const char* source, int64_t pitch, int64_t rows, int64_t columns,
    int word,
) noexcept nogil:
    """`rows` and `columns` are those of `out`."""
    cdef int64_t row, block, done, whole = rows // 4 * 4 if HAS_TRANSPOSE and word == 4 else 0
    for row in range(0, whole, 4):
        for block in range(columns // 4):
            transpose4(
                out + row * out_pitch + 16 * block, out_pitch, source + 4 * (block * pitch + row),
                pitch,
            )
    for row in range(rows):
        done = columns // 4 * 4 if row < whole else 0
        if done < columns:
            copy_run(
                out + row * out_pitch + done * word, source + done * pitch + row * word,
                columns - done, pitch, word,
            )


cdef inline void swap_bytes(
    char* out, const char* source, int64_t length, int width
) noexcept nogil:
    """`out` is aligned, and may be `source` itself."""
    cdef int64_t index
    cdef uint16_t half
    cdef uint32_t single
    cdef uint64_t wide
    if width == 2:
        for index in range(length // 2):
            memcpy(&half, source + 2 * index, 2)
            (<uint16_t*>out)[index] = swap16(half)
    elif width == 4:
        for index in range(length // 4):
            memcpy(&single, source + 4 * index, 4)
            (<uint32_t*>out)[index] = swap32(single)
    else:
        for index in range(length // 8):
            memcpy(&wide, source + 8 * index, 8)
            (<uint64_t*>out)[index] = swap64(wide)
