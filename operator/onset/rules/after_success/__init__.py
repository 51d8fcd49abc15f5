"""Moving or deleting a Run's files after it has succeeded."""
