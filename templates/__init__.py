"""Jinja2 skeletons of the emitted files, and the C that they include."""
