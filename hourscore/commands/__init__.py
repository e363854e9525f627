"""What each command does and prints. Each returns its exit code."""

import getpass
import os


def get_user_name() -> str:
    """Return the login name, or the numeric id in a container whose user has none."""
    try:
        return getpass.getuser()
    except OSError:
        return f"uid {os.getuid()}"
