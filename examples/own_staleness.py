"""A staleness rule: the factor of a late update halves every `half_life` versions."""


def decay_exponentially(staleness, half_life=4.0):
    return 0.5 ** (staleness / half_life)
