"""One module a command: its `run` declares the options, calls the library and prints a report."""
