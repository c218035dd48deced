from fdx.formats.errors import ValidationError

def findings(x: object, /) -> list[ValidationError]:
    """Check a description against the rules of FDX as it is now, without raising.

    Args:
        x: A `fdx.Tensor`, or a capsule, which is not consumed.

    Returns:
        A list that holds the first `ValidationError`. It is empty if there is none, or no sidecar.

    Examples:
        >>> table = np.int32([[1, 0]])
        >>> pages = fdx.formats.paged(np.zeros((2, 4)), table, np.int32([5]))
        >>> fdx.formats.findings(pages)
        []
        >>> table[0, 0] = 9  # The pool has no such block.
        >>> fdx.formats.findings(pages)[0].rule
        'V21c'
    """
