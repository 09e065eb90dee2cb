"""The published problems as other tools solve them. A module's `TASKS` are the jobs of speed.py."""
