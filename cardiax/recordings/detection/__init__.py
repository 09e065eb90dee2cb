"""Recordings into beats and rhythms."""
