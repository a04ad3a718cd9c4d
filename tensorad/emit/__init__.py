"""From the IR to text, one emitter per target."""
