"""The HTTP APIs that model servers speak. `server.py` sends; each other module translates for one API."""
