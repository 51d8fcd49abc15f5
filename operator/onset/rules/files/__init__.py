"""Which files a source sees, which of them are new, and how a Job reaches them."""
