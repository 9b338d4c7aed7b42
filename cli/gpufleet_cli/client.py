from gpufleet._internal.rpc import ask as ask
