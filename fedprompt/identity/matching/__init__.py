"""Deciding who is who, from arrays alone: no SQL, thread or engine."""
