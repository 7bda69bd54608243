"""Serves the page, and steps the player in real time while someone watches."""

import contextlib
import io
import ipaddress
import re
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

from dppo.errors import InputError
from dppo.play.panel import Panel
from dppo.play.player import Player
from dppo.play.stage import Stage
from dppo.policy.policy import Policy

_FRAME_SECONDS, _PANEL_SECONDS, _FOLLOW_SECONDS = 1 / 30, 0.2, 3.0
_LOCAL_PAGE = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


def open_server(host: str, port: int) -> Any:
    try:
        import viser
        from websockets.asyncio import server as websockets
    except ImportError:
        raise InputError("dppo play needs an extra: pip install 'dppo[play]'") from None
    try:  # viser would take the next free port, which a forwarded one doesn't reach
        with socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0]) as trial:
            port = trial.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"can't listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # Any site that the user's browser shows may connect to a port of this machine, and viser has no setting against it.
    guarded = partial(websockets.serve, origins=[None, _LOCAL_PAGE] if _is_loopback(host, port) else None)
    with mock.patch.object(websockets, "serve", guarded), contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host, port, label="dppo", verbose=False)
    # Sharing would send the scene through another's server.
    server.request_share_url = lambda *_, **__: None
    server.gui.configure_theme(
        show_logo=False, show_share_button=False, control_layout="fixed", control_width="medium"
    )
    return server


def directions(host: str, port: int) -> str:
    if not _is_loopback(host, port):
        return (
            f"Open http://{socket.gethostname()}:{port}. "
            "Anyone who can reach this port can watch and steer. Ctrl-C ends it."
        )
    return (
        f"Open http://localhost:{port}. Ctrl-C ends it.\n"
        f"From another machine, first forward the port: ssh -L {port}:localhost:{port} {socket.gethostname()}"
    )


def serve(server: Any, player: Player, can_follow: bool, follows: bool) -> None:
    """Runs until it is interrupted."""
    stage, panel = Stage(server.scene, player.env), Panel(server, player, can_follow, follows)
    server.initial_camera.look_at = stage.middle
    server.initial_camera.position = 0.9 * stage.size, -1.3 * stage.size, stage.middle[2] + 0.5 * stage.size
    simulated = next_panel = next_look = time.monotonic()
    reading: Future[Policy | None] | None = None
    with ThreadPoolExecutor(1) as reader:  # a shared disk may be slow
        while True:
            now = time.monotonic()
            panel.handle_events()
            if reading and reading.done():
                player.policy, reading = reading.result() or player.policy, None
            if panel.follows.value and not reading and now >= next_look:
                reading, next_look = reader.submit(player.newer_policy), now + _FOLLOW_SECONDS
            runs = server.get_clients() and not panel.paused.value
            simulated = (
                max(simulated, now - 0.1) if runs else now
            )  # a slow machine plays slowly, and never races
            while simulated < now:
                player.step()
                simulated += player.env.dt
            with server.atomic():
                stage.update()
                if now >= next_panel:
                    panel.update()
                    next_panel = now + _PANEL_SECONDS
            time.sleep(max(0.0, now + _FRAME_SECONDS - time.monotonic()))


def _is_loopback(host: str, port: int) -> bool:
    return ipaddress.ip_address(socket.getaddrinfo(host, port)[0][4][0]).is_loopback
