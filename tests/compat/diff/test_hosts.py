"""Two hosts side by side, where the same environment belongs to different users."""

from gpufleet_compat.diff.hosts import compare_hosts
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.facts_pb2 import VariableSource
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot


def differences(left, right):
    changes, _ = compare_hosts(JudgedSnapshot(snapshot(left)), JudgedSnapshot(snapshot(right)))
    return {change.what: (change.before, change.after) for change in changes}


def with_library_path(owner, value):
    built = environment(owner=owner)
    variables = {"LD_LIBRARY_PATH": value.format(built.path)}
    built.variable_sources.add(kind=VariableSource.ACTIVATION, variables=variables)
    return built


def test_an_environments_own_folder_is_no_difference():
    assert differences(environment(), environment(owner="user2")) == {}
    assert differences(*(with_library_path(owner, "{}/lib:/opt") for owner in ("a", "b"))) == {}


def test_a_real_difference_shows_as_each_host_has_it():
    assert differences(with_library_path("a", "{}/lib"), with_library_path("b", "{}/old")) == {
        "LD_LIBRARY_PATH": ("/home/a/vision/lib", "/home/b/vision/old")
    }
    older = environment("vision", TF, OLD_CUDNN, owner="user2")
    assert differences(environment(), older)["cudnn"] == ("9.3.0", "9.1.0")
