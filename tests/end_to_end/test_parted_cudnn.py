"""A cuDNN whose main library lies apart from its parts."""

from tests.support.trees import Env, cudnn_files, write
from tests.support.workstation import outcome


def test_the_fix_puts_the_parts_where_cudnn_itself_looks(station):
    env = Env.venv(station.home / "vision").torch().pip_cuda()
    name, elsewhere = "libcudnn.so.9", station.home / "elsewhere"
    (env.site / "nvidia/cudnn/lib" / name).unlink()
    write(elsewhere / name, cudnn_files("9.3.0", runpath="$ORIGIN")[name])
    before = station.verdict(env.path, library_path=elsewhere)
    assert outcome(before).startswith("broken cudnn-missing")
    (command,) = before["findings"][0]["commands"]
    assert "LD_LIBRARY_PATH" in command
    after = station.verdict(env.path, library_path=f"{env.site}/nvidia/cudnn/lib:{elsewhere}")
    assert "cudnn-missing" not in outcome(after)
