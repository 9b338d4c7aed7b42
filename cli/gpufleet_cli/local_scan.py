from gpufleet._internal.local_scan import read_as_the_agent as read_as_the_agent
from gpufleet._internal.local_scan import read_this_machine as read_this_machine
from gpufleet._internal.local_scan import scope_of as scope_of
