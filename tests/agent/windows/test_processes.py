"""The agent's own processes and files, and the commands that need no server."""

import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import win32api
import win32security

from gpufleet._internal import settings
from gpufleet_agent.daemon.state import State
from gpufleet_agent.system import files
from gpufleet_agent.system.accounts import windows as accounts
from gpufleet_agent.system.child_process import Child, ChildError, ChildHungError
from gpufleet_agent.system.sleep import windows as sleep
from gpufleet_common import windows_acl
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.errors import InputError
from gpufleet_proto.scan_pb2 import Account
from tests.agent.windows.profiles import venv, write

ECHO = """import os, time
from gpufleet_agent.system import child_protocol
def main():
    child_protocol.serve(lambda it: time.sleep(600) if it == b"hang" else it or os._exit(1))
"""


def gpufleet(*arguments, input=b""):
    command = [sys.executable, "-m", "gpufleet_cli", *arguments]
    return subprocess.run(command, input=input, capture_output=True)


def test_a_child_passes_any_bytes_and_may_hang_or_die(tmp_path, monkeypatch):
    write(tmp_path / "echo.py", ECHO)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with closing(Child("echo", {})) as child:
        assert child.ask(bytes(range(256)) * 4096, "all", 60) == bytes(range(256)) * 4096
        with pytest.raises(ChildHungError):
            child.ask(b"hang", "hanging", 0.2)
    with closing(Child("echo", {})) as child, pytest.raises(ChildError, match="died"):
        child.ask(b"", "dying", 60)


def test_a_service_reads_a_users_files_with_a_token_restricted_to_that_user(monkeypatch):
    """Wine makes such a token but does not enforce it, so this shows only what is asked for."""
    make, asked = win32security.CreateRestrictedToken, []
    monkeypatch.setattr(
        win32security, "CreateRestrictedToken", lambda *given: asked.append(given) or make(*given)
    )
    accounts.become(Account(uid=accounts.FIRST_USER_UID + 1, sid="S-1-5-21-7-7-7-1001"))
    try:
        assert win32security.OpenThreadToken(win32api.GetCurrentThread(), 8, True)
    finally:
        win32security.RevertToSelf()
    ((_, flags, _, _, only),) = asked
    sids = {win32security.ConvertSidToStringSid(sid) for sid, _ in only}
    assert flags == win32security.DISABLE_MAX_PRIVILEGE
    assert sids == {"S-1-5-21-7-7-7-1001", "S-1-1-0", "S-1-5-4", "S-1-5-11", "S-1-5-32-545"}


def test_a_file_that_is_being_read_can_be_deleted_and_no_name_is_a_device(tmp_path):
    write(tmp_path / "METADATA", "a\r\nb\x1a")
    with files.open_regular(str(tmp_path / "METADATA")) as file:
        (tmp_path / "METADATA").unlink()
        assert file.read() == b"a\r\nb\x1a"
    for name in ("NUL", "CON", '"quoted"', "file:stream"):
        with pytest.raises(OSError, match=r"own drives|no such file"):
            files.open_regular(rf"{tmp_path}\{name}")


def test_one_agent_at_a_time_uses_a_state_folder(tmp_path):
    with closing(State(tmp_path / "state")), pytest.raises(InputError, match="Another agent"):
        State(tmp_path / "state")
    State(tmp_path / "state").close()


def test_a_credential_in_program_data_is_for_system_and_administrators_alone():
    assert settings.default_dir("agent") == Path(r"C:\ProgramData\gpufleet\agent")
    assert settings.system_file() == Path(r"C:\ProgramData\gpufleet\gpufleet.toml")
    file = private_folder(Path(r"C:\ProgramData\private\agent"), "--state-dir") / "identity.json"
    for content in (b"first", b"second"):
        write_private(file, content)
    assert (file.read_bytes(), os.listdir(file.parent)) == (b"second", [file.name])
    assert windows_acl.private_rules(file) == "D:P(A;;FA;;;S-1-5-18)(A;;FA;;;S-1-5-32-544)"
    assert windows_acl.own_sid() in windows_acl.private_rules(Path.home() / "token")


def test_a_file_is_saved_once_its_reader_has_let_go(tmp_path):
    write_private(file := tmp_path / "memory.json", b"first")
    threading.Timer(0.3, file.open("rb").close).start()
    write_private(file, b"second")
    assert file.read_bytes() == b"second"


def test_a_file_that_stays_open_is_left_whole(tmp_path):
    write_private(file := tmp_path / "memory.json", b"first")
    with file.open("rb"), pytest.raises(PermissionError):
        write_private(file, b"second")
    assert (file.read_bytes(), os.listdir(tmp_path)) == (b"first", [file.name])


def test_a_folder_that_a_user_made_first_in_program_data_is_refused(monkeypatch):
    planted = Path(r"C:\ProgramData\planted")
    planted.mkdir()
    monkeypatch.setattr(windows_acl, "own_sid", lambda: windows_acl.SYSTEM)
    with pytest.raises(InputError, match=r"planted.* belongs to an ordinary user"):
        private_folder(planted / "agent", "--state-dir")


def test_windows_notices_of_sleep_reach_the_agent():
    events = []
    sleep.listen_for_sleep(lambda: events.append("sleep"), lambda: events.append("wake"))
    for event in (sleep.SUSPENDING, 0x7, sleep.RESUMED):
        sleep.subscriptions[-1].callback(None, event, None)
    assert events == ["sleep", "wake"]


def test_check_takes_an_interpreter_in_any_letter_case_and_refuses_a_missing_path(tmp_path):
    env = venv(tmp_path / "Énv")
    done = gpufleet("check", str(env / "Scripts/python.exe").upper(), "--json")
    (verdict,) = json.loads(done.stdout)["verdicts"]
    assert (verdict["environment"], verdict["status"]) == (str(env), "cpu-only")
    done = gpufleet("check", str(tmp_path / "missing"))
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_explain_reads_what_powershell_saved():
    log = "ImportError: Could not find 'cudart64_90.dll'.\r\n".encode("utf-16")
    findings = json.loads(gpufleet("explain", "--json", input=log).stdout)["findings"]
    assert findings[0]["cause"] == "cuda-missing"
