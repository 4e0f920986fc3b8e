"""Ray's command. Even when given its address, it would look for it on the route to a public name server."""

import socket
import sys

from ray._private import ray_constants, services
from ray.scripts.scripts import main

services.node_ip_address_from_perspective = lambda address=None: socket.gethostbyname(socket.gethostname())
ray_constants.ENABLE_RAY_CLUSTER = (
    True  # here only: the processes that it starts take it from the environment
)
sys.exit(main())
