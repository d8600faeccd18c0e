"""Tables saved as text. Files of ticks and reference tables are both read by this."""
