"""What the driver, the workers and the servers say to each other."""
