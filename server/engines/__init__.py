"""Engines, which execute a round's requests in this process, in workers or on SuperNodes."""
