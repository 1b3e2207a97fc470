"""One module a command: arguments in, library calls, a report out."""
