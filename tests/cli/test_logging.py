import os
import subprocess
import sys

import pytest

PROGRAM = (
    "import logging; from gpufleet_cli.serving import start_logging; "
    "start_logging(); logging.warning('said')"
)


@pytest.mark.parametrize("is_the_journal", [True, False])
def test_a_line_has_its_time_unless_the_journal_adds_it(tmp_path, is_the_journal):
    with (tmp_path / "log").open("w") as log:
        stream = (tmp_path / "log" if is_the_journal else tmp_path).stat()
        variables = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        subprocess.run([sys.executable, "-c", PROGRAM], stderr=log, env=variables, check=True)
    assert len((tmp_path / "log").read_text().split()) == (1 if is_the_journal else 3)
