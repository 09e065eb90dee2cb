"""Import and export of CellML and Myokit models."""
