"""The service as Ray Serve replicas, on one machine or many."""
