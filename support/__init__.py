"""Errors, messages, paths and file utilities that every layer uses."""
