"""The frontend: reads the queue, decides which pilots it needs, and asks factories for them."""
