"""Derivatives and batching, as passes from program to program."""
