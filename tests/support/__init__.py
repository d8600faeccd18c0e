"""What the tests share: a real broker, a schema registry and real ticks."""
