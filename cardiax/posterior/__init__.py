"""`Posterior`: its checks, summaries, predictions and storage."""
