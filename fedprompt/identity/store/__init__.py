"""The gallery's SQLite file. All SQL is here, and only the identity service opens it."""
