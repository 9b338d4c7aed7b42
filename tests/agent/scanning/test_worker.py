import subprocess
import sys

from tests.support.trees import working_env, write

READ_AND_LIST_NEW_MODULES = """
import sys
prefix, home, *import_path = sys.argv[1:]
sys.path += import_path
from gpufleet_agent.scanning import worker
from gpufleet_proto.scan_pb2 import Account, ScanRequest
before, account = set(sys.modules), Account(home=home, shell="/bin/bash")
find = ScanRequest(find=ScanRequest.Find(roots=[home], everywhere=True))
assert worker._do(find, account).candidates
assert worker._do(ScanRequest(read=ScanRequest.Read(path=prefix)), account).environment.sites
worker._do(ScanRequest(read_system=True), account)
print(*sys.modules.keys() - before)
"""


def test_the_worker_imports_nothing_once_it_may_have_dropped_its_rights(tmp_path):
    working_env(tmp_path / "env")
    write(tmp_path / ".bashrc", "export LD_LIBRARY_PATH=$'/a\\x41':$(dirname ~/b)\n")
    scripts = tmp_path / "env/conda-meta", tmp_path / "env/etc/conda/activate.d"
    for folder in scripts:
        folder.mkdir(parents=True, exist_ok=True)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-be", "cp1252"):
        (scripts[1] / f"{encoding}.sh").write_bytes("export A=Größe\n".encode(encoding))
    (scripts[1] / "noise.sh").write_bytes(bytes(range(256)))
    arguments = [tmp_path / "env", tmp_path, *sys.path]
    command = [sys.executable, "-ISc", READ_AND_LIST_NEW_MODULES, *arguments]
    assert subprocess.check_output(command, text=True).split() == []
