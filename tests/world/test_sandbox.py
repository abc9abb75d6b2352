import base64
import json
import os
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet.errors import ConfigError, RefusedError
from stepfleet_consumers.sandbox import main
from stepfleet_consumers.sandbox.preview import Tickets
from tests.support.services import tool_service
from tests.support.waiting import until

CAPS = {"memory_mb": 96, "disk_mb": 4, "max_processes": 16, "max_output_bytes": 10_000}


class Session:
    def __init__(self, client, name=None):
        self.client = client
        self.name = name or f"acme:{uuid.uuid4().hex}"

    def __call__(self, tool, timeout_ms=30_000, http=None, **arguments):
        body = {"tool": tool, "arguments": arguments, "timeout_ms": timeout_ms}
        return self.client.post("/exec", json={**body, "session": self.name}, **http or {}).json()

    def sh(self, command):
        answer = self("exec", command=command)
        assert answer.get("exit_code") == 0, answer
        return answer["content"]

    def json(self, tool, **arguments):
        answer = self(tool, **arguments)
        assert "content" in answer, answer
        return json.loads(answer["content"])

    def start_server(self):
        command = "python3 -m http.server 8123 -b 127.0.0.1"
        process_id = self.json("process_start", command=command)["process_id"]
        until(lambda: "Serving" in self.json("process_status", process_id=process_id)["output"])
        return process_id


def sandbox(folder, **settings):
    return tool_service(main, sandbox={"data_dir": folder, **CAPS, **settings})


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("workspaces")) as client:
        yield client


@pytest.fixture
def box(client):
    session = Session(client)
    yield session
    assert session.sh("echo still here") == "still here\n"


def test_only_holders_of_the_token_are_served(client):
    for sent in ("", "Bearer wrong"):
        assert client.post("/exec", json={}, headers={"authorization": sent}).status_code == 401


def test_files_are_written_run_read_and_deleted(box):
    box("write_file", path="src/é.py", content="import sys\nprint(6*7)\nsys.exit('bad')")
    done = box("exec", command="python3 src/é.py")
    assert done == {"content": "42\n", "stderr": "bad\n", "exit_code": 1}
    assert box("read_file", path="/workspace/src/é.py")["content"].startswith("import sys")
    image = base64.b64encode(b"\x89PNG\0\xff").decode()
    box("write_file", path="a.png", content=image, encoding="base64")
    read = box("read_file", path="a.png")
    assert read == {"content": image, "encoding": "base64", "media_type": "image/png"}
    box("delete_file", path="a.png")
    assert box("read_file", path="a.png")["code"] == "invalid_arguments"
    assert "Did you mean 'exec'" in box("exce")["detail"]
    assert "command: this field is required" in box("exec")["detail"]


@pytest.mark.parametrize("content", ["data:image/jpeg;base64,YQ==", "-__-YWJj", "YQ==Yg=="])
def test_what_is_not_plain_base64_leaves_the_file_as_it_was(box, content):
    box("write_file", path="a.txt", content="d2hv\r\nbGU=\n", encoding="base64")
    refused = box("write_file", path="a.txt", content=content, encoding="base64")
    assert refused["code"] == "invalid_arguments" and "not base64" in refused["detail"]
    assert box("read_file", path="a.txt") == {"content": "whole"}


def test_a_workspace_belongs_to_one_session(box, client):
    box.sh("echo mine > note")
    assert Session(client).sh("ls -A") == ""


def test_a_sandbox_with_too_many_files_starts_again_as_it_was_saved(box):
    box.sh("echo kept > note")
    make = "[os.mknod(f'/tmp/{n}') for n in range(100_001)]"
    broken = box("exec", command=f'rm note; python3 -c "import os; {make}"; sleep 20')
    assert broken["code"] == "resource_limit"
    assert box.sh("cat note") == "kept\n"


def test_paths_and_links_cannot_leave_the_workspace(box, tmp_path):
    (canary := tmp_path / "canary").write_text("private")
    box.sh(f"ln -s {canary} link; ln -s {tmp_path} folder; mkfifo pipe")
    for path in (str(canary), f"..{canary}", "link", "folder/canary"):
        assert box("read_file", path=path)["code"] == "permission_denied"
        assert box("write_file", path=path, content="x")["code"] == "permission_denied"
    assert box("delete_file", path="folder/canary")["code"] == "permission_denied"
    assert box("read_file", path="pipe")["code"] == "invalid_arguments"
    assert box("delete_file", path="link")["content"] == "Deleted link."
    assert canary.read_text() == "private"


def test_the_hosts_files_environment_and_network_are_out_of_reach(box, tmp_path, monkeypatch):
    monkeypatch.setenv("CANARY", "private")
    (canary := tmp_path / "canary").write_text("private")
    assert "No such file" in box("exec", command=f"cat {canary}")["stderr"]
    assert "private" not in box.sh("env")
    assert box.sh("grep CapEff /proc/self/status").split()[1] == "0" * 16
    assert box.sh("for d in / /usr/bin /dev /etc /tmp; do [ ! -w $d ] || echo $d; done") == "/tmp\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"import socket; socket.create_connection({server.getsockname()})"
        assert "ConnectionRefused" in box("exec", command=f'python3 -c "{dial}"')["stderr"]
    for call in ("os.memfd_create('m')", "socket.socket(socket.AF_VSOCK)"):
        tried = box("exec", command=f'python3 -c "import os, socket; {call}"')
        assert "not implemented" in tried["stderr"]


def test_a_late_command_is_stopped_with_all_that_it_started(box):
    def tells_how_it_began():  # on a busy machine, the time may be up before it begins
        late = box("exec", command="echo begun; timeout 60 sleep 60 & sleep 60", timeout_ms=1000)
        assert late["code"] == "timeout"
        return "begun" in late["detail"]

    until(tells_how_it_began)
    assert box.sh("sleep 60 & echo left") == "left\n"
    until(lambda: "sleep" not in box.sh("cat /proc/[0-9]*/comm; true"))


def test_a_caller_who_hangs_up_stops_its_command(box):
    box.sh("true")
    with pytest.raises(httpx.ReadTimeout):
        box("exec", command="sleep 100", timeout_ms=100_000, http={"timeout": 0.5})
    until(lambda: "sleep" not in box.sh("cat /proc/[0-9]*/comm; true"))


def test_output_memory_processes_and_disk_are_capped(box):
    printed = box("exec", command="seq 200000")
    assert (printed["code"], "10000 bytes" in printed["detail"]) == ("resource_limit", True)

    assert "MemoryError" in box("exec", command="python3 -c \"b'x' * (128 << 20)\"")["stderr"]
    hold = "python3 -c \"import time; x = b'x' * (50 << 20); time.sleep(20)\""
    together = box("exec", command=f"{hold} & {hold} & wait")
    assert (together["code"], "96 MB" in together["detail"]) == ("resource_limit", True)

    many = "import subprocess as s; [s.Popen(['sleep', '20']) for _ in range(24)]"
    assert "BlockingIOError" in box("exec", command=f'python3 -c "{many}"')["stderr"]

    box("write_file", path="kept", content="whole")
    filled = box("exec", command="for n in 1 2; do head -c 3M /dev/zero > $n; done")
    assert "No space left" in filled["stderr"]
    assert box("write_file", path="kept", content="x" * 9000)["code"] == "resource_limit"
    assert box("read_file", path="kept")["content"] == "whole"


def test_a_server_is_started_previewed_and_killed(box, client):
    box.sh("mkdir docs; echo hello > docs/index.html")
    named = {"process_id": box.start_server()}
    url = box.json("expose_port", port=8123)["url"]
    page = httpx.get(f"{url}docs?a=1", follow_redirects=True)
    assert (page.text, str(page.url)) == ("hello\n", f"{url}docs/?a=1")
    assert page.headers["content-security-policy"].startswith("sandbox")
    assert httpx.get(url.replace("-8123-", "-8124-")).status_code == 403
    assert Session(client)("expose_port", port=8123, timeout_ms=50)["code"] == "invalid_arguments"
    assert Session(client)("process_kill", **named)["code"] == "invalid_arguments"
    assert box.json("process_kill", **named)["exit_code"] == 137
    assert httpx.get(url).status_code == 502


@given(st.integers(0, 50), st.characters(exclude_categories=["Cs"]))
def test_a_ticket_with_any_character_changed_is_refused(place, character):
    tickets = Tickets(b"secret")
    ticket = tickets.issue("abc", 80, 2**33)
    assert tickets.read(ticket) == ("abc", 80)
    if (changed := ticket[:place] + character + ticket[place + 1 :]) != ticket:
        with pytest.raises(RefusedError):
            tickets.read(changed)


def test_files_are_on_disk_when_a_call_is_answered_and_outlast_the_service(tmp_path):
    with sandbox(tmp_path, max_sessions=1) as client:
        box = Session(client)
        box.sh("mkdir d; echo 'echo ran' > d/run; chmod +x d/run; ln -s d/run link; chmod 555 d")
        assert b"echo ran" in next(tmp_path.glob("*.tar")).read_bytes()
        assert Session(client).sh("ls") == ""  # takes the only place
        assert box.sh("./link") == "ran\n"
        with ThreadPoolExecutor() as pool:
            busy = pool.submit(
                box, "exec", command="touch busy; until [ -e free ]; do sleep 0.1; done"
            )
            until(lambda: "busy" in box.sh("ls"))
            assert Session(client)("exec", command="true")["code"] == "rate_limited"
            box("write_file", path="free", content="")
            assert busy.result()["exit_code"] == 0
        with pytest.raises(ConfigError, match="another sandbox"), sandbox(tmp_path):
            pass
    with sandbox(tmp_path) as client:
        assert Session(client, box.name).sh("./link") == "ran\n"


def test_an_edit_through_a_memory_map_is_saved(tmp_path):
    # On tmpfs, it moves none of the file's times.
    edit = "import mmap; f = open('data', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[-1]; m[-1] = 98"
    with sandbox(tmp_path) as client:
        box = Session(client)
        box.sh("mkfifo pipe; echo > data; truncate -s 9M data; printf a >> data")
        box.sh(f'python3 -c "{edit}"')
    with sandbox(tmp_path) as client:
        assert Session(client, box.name).sh("tail -c 1 data") == "b"


def test_it_starts_on_a_python_build_without_the_optional_os_functions(tmp_path, monkeypatch):
    for name in ("memfd_create", "pidfd_open", "copy_file_range", "eventfd", "splice", "pwrite"):
        monkeypatch.delattr(os, name, raising=False)
    with sandbox(tmp_path) as client:
        assert Session(client).sh("whoami") == "sandbox\n"


def test_the_operator_caps_a_calls_time(tmp_path):
    with sandbox(tmp_path, max_seconds=0.2) as client:
        assert "over 0.2 s" in Session(client)("exec", command="sleep 30")["detail"]


def test_idle_sandboxes_stop_previews_expire_and_old_workspaces_go(tmp_path):
    public = "https://previews.example"
    with sandbox(tmp_path, idle_seconds=3, preview_seconds=0.001, preview_url=public) as client:
        box = Session(client)
        box.sh("echo kept > note")
        process_id = box.start_server()
        archive = next(tmp_path.glob("*.tar"))
        os.utime(archive, (0, 0))  # last changed long ago, but in use
        url = box.json("expose_port", port=8123)["url"]
        assert url.startswith(f"{public}/preview/")
        until(lambda: "has expired" in client.get(url.removeprefix(public)).text)
        until(lambda: archive.stat().st_mtime > 0, what="the sandbox to stop")
        gone = box("process_status", process_id=process_id)
        assert gone["code"] == "invalid_arguments"
        assert box.sh("cat note") == "kept\n"
    os.utime(archive, (0, 0))
    with sandbox(tmp_path) as client:
        until(lambda: not archive.exists(), what="the old workspace to go")
        assert Session(client, box.name).sh("ls") == ""


@pytest.mark.parametrize("bwrap", [None, "/bin/false"])
def test_without_isolation_it_does_not_start(tmp_path, monkeypatch, bwrap):
    monkeypatch.setattr("shutil.which", lambda _: bwrap)
    with pytest.raises(ConfigError, match="bubblewrap"), sandbox(tmp_path):
        pass


def test_keep_days_decides_which_workspaces_are_old(tmp_path):
    for days in (1, 3):
        (archive := tmp_path / f"{days}.tar").touch()
        os.utime(archive, (time.time() - days * 86_400,) * 2)
    with sandbox(tmp_path, idle_seconds=0.1, keep_days=2):
        until(lambda: not (tmp_path / "3.tar").exists(), what="the old workspace to go")
    assert (tmp_path / "1.tar").exists()
