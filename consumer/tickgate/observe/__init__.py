"""What the gate tells people about itself: logs, metrics and health."""
