"""The command line: parse, call, render. Commands import their work lazily, so that it starts at once."""
