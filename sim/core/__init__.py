"""What every package uses: settings, exceptions, array types, random numbers, plug-ins and file input."""
