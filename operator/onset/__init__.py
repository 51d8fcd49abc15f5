"""Onset starts Kubernetes Jobs when it is time, when files land, or when another pipeline ends."""
