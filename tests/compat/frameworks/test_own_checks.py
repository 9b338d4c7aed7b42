"""A variable that switches off one framework's check means nothing to another."""

import pytest

from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import VariableSource
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot


@pytest.mark.parametrize(("package", "status"), [("torch==2.7.1", "ok"), (TF, "broken")])
def test_only_pytorch_skips_its_check_of_cudnn(package, status):
    env = environment("vision", package, OLD_CUDNN)
    assert [verdict.status for verdict in judge(snapshot(env))] == ["broken"]
    env.variable_sources.add(
        kind=VariableSource.LOGIN, variables={"PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK": "1"}
    )
    assert [verdict.status for verdict in judge(snapshot(env))] == [status]
