from fdx.capability.origin import Origin

def origin_of(capsule: object, /) -> Origin | None:
    """Read which device a capsule's memory came from, without consuming the capsule.

    Args:
        capsule: A DLPack capsule that has not been consumed.

    Returns:
        Its `fdx.Origin` if fdx exported it, and otherwise `None`.

    Raises:
        ExchangeError: It is not a DLPack capsule, or it has been consumed.

    Examples:
        >>> fdx.origin_of(fdx.empty(3, "int8").__dlpack__()).device
        Device('cpu')
        >>> fdx.origin_of(np.ones(3).__dlpack__()) is None
        True
    """
