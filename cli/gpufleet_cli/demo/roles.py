"""The numbers of the hosts with a scripted role. All others are ordinary."""

OLD_CARD = 1
OLDER_CUDNN = 2
RUNS_HOT = 3
BUGGY_JOB = 4
HARMLESS_UPGRADE = 5
FAILING_MEMORY = 6
LAPTOP = 7
SWITCHED_OFF = 8
WINDOWS = 9
NEWEST_CARD = 10
UNREADABLE_ENVIRONMENT = 11
NO_GPU = 12
STALE_ADDON = 13
NEW_KERNEL = 14
NARROW_SLOT = 15
UNPLUGGED = 16
SLURM_NODE = NARROW_SLOT
WITH_IMAGES = (RUNS_HOT, FAILING_MEMORY)


def name_of(number: int) -> str:
    return f"demo-{number:02}"
