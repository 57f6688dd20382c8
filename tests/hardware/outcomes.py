"""The two ways in which a case does not pass."""


class Failed(Exception):
    """The product did something wrong."""


class Unable(Exception):
    """The case could not be run here, which says nothing of the product."""


def require(condition, otherwise):
    if not condition:
        raise Failed(otherwise)
