"""Thin commands. Each imports its work when it runs, so that --help is quick and needs no torch."""
