"""Talking to the API server: client, cache, work queue, Lease and Events."""
