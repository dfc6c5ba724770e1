"""Cases: reading them, finding their labels, and splitting them."""
