"""Cuts a number of things into parts that are as even as they can be."""


def share(total: int, parts: int, index: int) -> range:
    """Part `index` of `total` things cut into runs whose lengths differ by at most one. The longer ones come first."""
    size, longer = divmod(total, parts)
    return range(index * size + min(index, longer), (index + 1) * size + min(index + 1, longer))
