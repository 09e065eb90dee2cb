"""Threads, batches and devices."""
