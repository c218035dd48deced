"""The rows of kinds.h, for Python."""


cdef extern from "kinds.h":
    """
    typedef struct { const char *name; int kind, ggml_type, elements, bytes; } FDXKindRow;
    #define FDX_SCALAR_ROW(name, type, Stored, value) {#name, FDX_##name, type, 1, sizeof(Stored)},
    #define FDX_BLOCK_ROW(name, type, elements, bytes, ...) \\
      {#name, FDX_##name, type, elements, bytes},
    static const FDXKindRow fdx_kind_rows[] = {
      FDX_SCALAR_KINDS(FDX_SCALAR_ROW) FDX_BLOCK_KINDS(FDX_BLOCK_ROW) {"TABLE", FDX_TABLE, -1}, {0}
    };
    """
    ctypedef struct Row "FDXKindRow":
        const char* name
        int kind, ggml_type, elements, bytes
    const Row* rows "fdx_kind_rows"


KINDS = {}  # From a name to its FDXKind.
GGML_TYPES = {}  # From a name to its GGML type.
GGML_BLOCKS = {}  # From a GGML type to the elements and the bytes of one block.

cdef const Row* row = rows
while row.name != NULL:
    KINDS[row.name.decode()] = row.kind
    if row.ggml_type >= 0:
        GGML_TYPES[row.name.decode()] = row.ggml_type
        GGML_BLOCKS[row.ggml_type] = (row.elements, row.bytes)
    row += 1
