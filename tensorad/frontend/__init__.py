"""From text and from Python to the IR."""
