"""Real servers for tests, each a context manager that binds a free port and leaves nothing behind."""

from tests.servers.minio import Minio
from tests.servers.nginx import Nginx
from tests.servers.openssh import OpenSsh

__all__ = ["Minio", "Nginx", "OpenSsh"]
