"""A custom offloading policy: see own_offloading.toml."""


def sticky(decisions):
    """HEFT, but leave the vehicle of the last subtask only to gain 5 ms."""
    return decisions.least(decisions["finish"] - 0.005 * decisions["previous"])
