"""Reading and checking manifest files without a cluster."""
