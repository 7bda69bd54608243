"""One launch of a run, from the options that a user gave to the exit code."""
