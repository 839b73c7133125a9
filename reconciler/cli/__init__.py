"""The command line: parse arguments, call the engine, print the result and choose the exit code."""
