"""What the supervised apps, `classify` and `torch`, share. Nothing here loads torch."""
