"""Recordings: `formats` reads them from files, and `beats` combines the steps of `detection`."""
