"""Real servers on loopback: Redis with replicas and Sentinels, and RabbitMQ."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from urllib.parse import quote

import redis

from tests.support.redis_server import DURABLE, free_port
from tests.support.waiting import until

PASSWORD = "p@ss/w:rd,;"
SENTINEL_PASSWORD = "s&ntinel"


class Node:
    """One Redis or Sentinel. With a certificate it speaks only TLS, and wants one from clients."""

    def __init__(self, folder, lines, program="redis-server", certificate=None, sentinel=False):
        self.port = free_port()
        password = SENTINEL_PASSWORD if sentinel else PASSWORD
        self.url = f"redis://:{quote(password, safe='')}@127.0.0.1:{self.port}/0"
        listening = [f"port {self.port}"]
        if certificate:
            self.url = self.url.replace("redis", "rediss", 1) + f"?{tls_query(certificate)}"
            files = [f"tls-{kind}-file {certificate}" for kind in ("cert", "key", "ca-cert")]
            listening = ["port 0", f"tls-port {self.port}", "tls-replication yes", *files]
        folder.mkdir(parents=True)
        config = ["bind 127.0.0.1", f'requirepass "{password}"', *listening, *lines]
        (folder / "server.conf").write_text("\n".join(config) + "\n")
        command = [program, folder / "server.conf", "--logfile", "log", *["--sentinel"] * sentinel]
        self.process = subprocess.Popen(command, cwd=folder)
        self.client = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)
        until(lambda: _listens(self.port), what=program)

    def kill(self):
        self.process.kill()
        self.process.wait()


def data_node(folder, *lines, **options):
    usual = [f"{name} {value}" for name, value in DURABLE.items()]
    usual += ['save ""', "repl-diskless-sync-delay 0", f'masterauth "{PASSWORD}"']
    return Node(folder, [*usual, *lines], **options)


def tls_query(certificate):
    return f"ssl_ca_certs={certificate}&ssl_certfile={certificate}"


class WatchedRedis:
    """A primary, two replicas and three Sentinels. The URL also names a Sentinel that is down."""

    def __init__(self, folder, down_after_ms=1000, **options):
        self.primary = data_node(folder / "primary", **options)
        follow = f"replicaof 127.0.0.1 {self.primary.port}"
        self.replicas = [data_node(folder / f"replica-{n}", follow, **options) for n in range(2)]
        until(lambda: str(self.primary.client.info("replication")).count("online") == 2)
        watch = [
            f"sentinel monitor fleet 127.0.0.1 {self.primary.port} 2",
            f'sentinel auth-pass fleet "{PASSWORD}"',
            f"sentinel down-after-milliseconds fleet {down_after_ms}",
            "sentinel failover-timeout fleet 3000",
        ]
        self.sentinels = [
            Node(folder / f"sentinel-{n}", watch, sentinel=True, **options) for n in range(3)
        ]
        ports = [free_port(), *(each.port for each in self.sentinels)]
        hosts, certificate = ",".join(f"127.0.0.1:{p}" for p in ports), options.get("certificate")
        self.url = (
            f"sentinel{'s' * bool(certificate)}://:{quote(PASSWORD, safe='')}@{hosts}/fleet/1"
            f"?sentinel_password={quote(SENTINEL_PASSWORD)}"
        ) + (f"&{tls_query(certificate)}" if certificate else "")

    def wait_until_watched(self):
        def knows_all(sentinel):
            state = sentinel.client.sentinel_master("fleet")
            return (state["num-slaves"], state["num-other-sentinels"]) == (2, 2)

        until(lambda: all(map(knows_all, self.sentinels)), what="the Sentinels to meet")

    def cut_replication(self):
        """Once both replicas have everything so far, since Sentinel may promote either."""
        self.primary.client.publish("replicated", "")  # WAIT counts from this client's last write
        until(lambda: self.primary.client.wait(2, 500) == 2, what="the replicas")
        self._set_replicas_password("wrong")
        self.primary.client.client_kill_filter(_type="replica")

    def mend_replication(self):
        self._set_replicas_password(PASSWORD)

    def _set_replicas_password(self, password):
        for replica in self.replicas:
            replica.client.config_set("masterauth", password)

    def kill(self):
        for node in (*self.sentinels, self.primary, *self.replicas):
            node.kill()


class RabbitMq:
    def __init__(self, folder, certificate):
        folder.mkdir()
        self._port, tls_port, epmd_port = free_port(), free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self._port}//"
        self.tls_url = f"amqps://guest:guest@127.0.0.1:{tls_port}//"
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self._port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n"
            f"ssl_options.certfile = {certificate}\nssl_options.keyfile = {certificate}\n"
        )
        self._folder = folder
        self._environment = os.environ | {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
        }
        # Our own, or Erlang would leave one behind as a daemon.
        self._epmd = subprocess.Popen(["epmd"], env=self._environment)
        until(lambda: _listens(epmd_port), what="epmd")
        self.start()

    def start(self):
        # The one on Debian's path changes to a user who cannot reach the folder.
        path = f"/usr/lib/rabbitmq/bin{os.pathsep}{os.environ['PATH']}"
        program = shutil.which("rabbitmq-server", path=path)
        assert program, "RabbitMQ is missing. `scripts/test -m slow` installs it."
        self.process = subprocess.Popen(
            [program], cwd=self._folder, env=self._environment, start_new_session=True
        )
        until(lambda: _listens(self._port), timeout=120, what="RabbitMQ")

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self._epmd.kill()
        self._epmd.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
