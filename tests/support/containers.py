"""Runs a command with the restrictions of a Compose service, without a container engine."""

from contextlib import contextmanager


def build_container_command(project, command):
    """Runs `command` as a container would: as uid 10001, unprivileged, on a read-only `project`.

    The user namespace maps that uid to the files' owner, so mode 0 stands for another user's file.
    """
    isolation = "--unshare-user --uid 10001 --cap-drop ALL --die-with-parent --dev-bind / /"
    mounts = ["--ro-bind", project, project, "--chdir", project]
    return ["bwrap", *isolation.split(), *mounts, *command]


@contextmanager
def make_unreadable(path, mode=0):
    original_mode = path.stat().st_mode
    path.chmod(mode)
    try:
        yield
    finally:
        path.chmod(original_mode)
