"""The training loop, its workers and its servers: plain classes that know nothing of Ray."""
