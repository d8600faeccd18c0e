"""Real gates over an in-memory Kafka, with faults that a seed chooses and replays."""
