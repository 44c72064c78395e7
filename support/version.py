"""The version of gramgp, which the package metadata and every saved file record."""

__version__ = "0.1.0.dev0"
