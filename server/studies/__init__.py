"""Reproductions of the figures and claims of Ye et al. and of Shinde and Tarchi."""
