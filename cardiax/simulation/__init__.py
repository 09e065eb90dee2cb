"""Stimulus protocols, step schedules, step rules and the integrator."""
