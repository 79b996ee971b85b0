"""Messages, the public plan, and every use of Flower's internals."""

import os

# Flower reads these when it is first imported, which every module of ours does through this package.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
