"""A module for each family of routes. `app.py` mounts them."""
