"""Presentation of results: the HTML report of an output directory, notebook output, and models as text."""
