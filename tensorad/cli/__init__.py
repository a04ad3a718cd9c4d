"""The tensorad command."""
