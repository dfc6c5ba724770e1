"""A team's server, which speaks PolarisLink. `app.py` lists its routes."""

from importlib.util import find_spec

from bt_harness.errors import ConfigurationError

if not (find_spec("fastapi") and find_spec("hypercorn")):
    raise ConfigurationError('the server needs an extra: pip install "meta-bt-harness[server]"')

from meta_harness.server.app import create_app
from meta_harness.server.gateway import Gateway, Setup
from meta_harness.server.hosting import serving

__all__ = ["Gateway", "Setup", "create_app", "serving"]
