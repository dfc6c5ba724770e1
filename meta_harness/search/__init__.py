"""Which candidates are kept, and which become the best."""
