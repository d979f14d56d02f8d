"""Loads files into SQLite and PostgreSQL with etld and its peers, side by side."""
