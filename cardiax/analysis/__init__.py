"""Analyses of posteriors: restitution, contrasts, identifiability and comparison of methods."""
