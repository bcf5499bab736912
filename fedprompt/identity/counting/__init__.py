"""Visits, what they add to a report, and the tallies that remain when they expire."""
