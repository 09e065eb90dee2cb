"""One module for each kind of data: its observation, and the function that builds its trials."""
