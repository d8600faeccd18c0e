"""Three brokers and three gates under faults. `make chaos` runs ten minutes of it, and the tests one."""
