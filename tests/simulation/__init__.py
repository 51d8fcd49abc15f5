"""The real reconcilers, sensors and Lease, in virtual time, against a model API server and a hostile network."""
