"""The rows of kinds.h, for Python."""


cdef extern from "kinds.h":
    """
    typedef struct { const char *name; int kind, ggml_type, elements, bytes, grid; } FDXKindRow;
    #define FDX_SCALAR_ROW(name, type, Stored, value) {#name, FDX_##name, type, 1, sizeof(Stored)},
    #define FDX_BLOCK_ROW(name, type, elements, bytes, grid, ...) \\
      {#name, FDX_##name, type, elements, bytes, grid},
    static const FDXKindRow fdx_kind_rows[] = {
      FDX_SCALAR_KINDS(FDX_SCALAR_ROW) FDX_BLOCK_KINDS(FDX_BLOCK_ROW) {"TABLE", FDX_TABLE, -1}, {0}
    };
    typedef struct {
      const char *name;
      int pack_order, by_input, down, interleaved, zero_bias;
    } FDXWordRow;
    #define FDX_WORD_ROW(name, ...) {#name, __VA_ARGS__},
    static const FDXWordRow fdx_word_rows[] = {FDX_WORD_KINDS(FDX_WORD_ROW) {0}};
    """
    ctypedef struct Row "FDXKindRow":
        const char* name
        int kind, ggml_type, elements, bytes, grid
    ctypedef struct WordRow "FDXWordRow":
        const char* name
        int pack_order, by_input
    const Row* rows "fdx_kind_rows"
    const WordRow* word_rows "fdx_word_rows"


KINDS = {}  # From a name to its FDXKind.
GGML_TYPES = {}  # From a name to its GGML type.
GGML_BLOCKS = {}  # From a GGML type to the elements and the bytes of one block.
GRID_SIZES = {}  # From an FDXKind that has a grid to the count of its values.
WORD_ORDERS = {}  # From the name of a layout of words to its pack_order.
BY_INPUT = set()  # The pack orders whose stored rows are inputs.

cdef const Row* row = rows
while row.name != NULL:
    KINDS[row.name.decode()] = row.kind
    if row.ggml_type >= 0:
        GGML_TYPES[row.name.decode()] = row.ggml_type
        GGML_BLOCKS[row.ggml_type] = (row.elements, row.bytes)
    if row.grid:
        GRID_SIZES[row.kind] = row.grid
    row += 1

cdef const WordRow* word_row = word_rows
while word_row.name != NULL:
    WORD_ORDERS[word_row.name.decode()] = word_row.pack_order
    if word_row.by_input:
        BY_INPUT.add(word_row.pack_order)
    word_row += 1
