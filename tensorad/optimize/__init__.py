"""Rewrites that keep a program's meaning and lower its cost."""
