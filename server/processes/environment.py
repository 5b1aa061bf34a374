"""The environment in which Flower and Ray call no outside host, and Ray serves no other user."""

import os
import secrets
from pathlib import Path

OFFLINE_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "FLWR_TRACING_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` makes each worker install packages
    "TPU_VISIBLE_CHIPS": "",
}


def create_offline_environment(home: Path) -> dict[str, str]:
    """Return the environment variables for a Flower or Ray process whose home directory is `home`.

    Writes `ray_bootstrap_config.yaml` to `home`: without that file, Ray queries the clouds' metadata addresses.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = (
        os.environ | OFFLINE_ENVIRONMENT | {"HOME": str(home), "USERPROFILE": str(home), "FLWR_HOME": str(home)}
    )
    if os.environ.get("RAY_ADDRESS", "local") == "local":  # on one machine, Ray needs no outside address
        environment |= {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # Other users can reach loopback ports, and Ray makes its default directory of sockets world-writable.
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(home)}
    else:  # a cluster's token file is under the real home directory
        token_path = Path.home() / ".ray" / "auth_token"
        if token_path.exists():
            environment.setdefault("RAY_AUTH_TOKEN_PATH", str(token_path))
    return environment
