"""The fleet's metrics, by their names after "gpufleet_". One that ends in "_total" is a counter."""

INVENTORY = {
    "host_info": "A host, with its system and driver.",
    "host_last_change_timestamp_seconds": "When its facts last changed.",
    "host_group_info": "A group that a host is in.",
    "host_simulated": "A host of the demo lab.",
    "host_machine_info": "Its maker, model, serial, asset tag, BIOS and Secure Boot.",
    "host_memory_total_bytes": "The memory that its system can use.",
    "gpu_info": "A GPU.",
    "gpu_board_info": "Its serial, part number and VBIOS.",
    "gpu_remapped_rows": "The rows of its memory that were replaced by spares.",
    "gpu_retired_pages": "The pages of its memory that were taken out of use.",
    "gpu_memory_total_bytes": "Its memory.",
    "environment_info": "A framework in an environment, and the CUDA and cuDNN that it loads.",
    "environment_status": "Its worst status over the host's GPUs.",
    "image_info": "The container image that an environment lies in.",
    "addon_fault": "An add-on that is broken, degraded or could not be judged.",
}
STATUS = {
    "host_status": "The worst status of a host's verdicts; broken while it has a faulty GPU.",
    "gpu_fault": "A GPU cannot be used, for this cause.",
}
READINGS = {
    "host_presence": "Whether a host is online, off after a goodbye, or silent.",
    "host_last_seen_timestamp_seconds": "When its agent was last heard.",
    "gpu_utilisation_ratio": "The share of the time in which a kernel ran.",
    "gpu_memory_used_bytes": "Its memory in use.",
    "gpu_user_memory_bytes": "Its memory in use by one user's processes.",
    "gpu_slurm_job_info": "A Slurm job has a process on it.",
    "gpu_temperature_celsius": "Its temperature.",
    "gpu_power_watts": "The power that it draws.",
    "gpu_power_limit_watts": "The power that it may draw.",
    "gpu_fan_speed_ratio": "Its fan's speed, of the most that it is meant to run at.",
    "gpu_clock_hertz": "One of its clocks.",
    "gpu_throttled": "A reason why its clocks are held down now.",
    "gpu_pcie_generation": "The generation at which its link runs, which falls when it is idle.",
    "gpu_pcie_width": "The lanes that its link uses.",
    "gpu_pcie_max_generation": "The highest generation that it and its slot allow.",
    "gpu_pcie_max_width": "The most lanes that it and its slot allow.",
    "gpu_ecc_errors_total": "Its memory errors since the driver was loaded.",
    "gpu_xid_events_total": "The XID events that were reported for it.",
    "gpu_xid_last_timestamp_seconds": "When the last such event was reported.",
    "gpu_asleep": "It is idle and powered down, and is not woken for readings.",
}
ALERTS = {
    "alert_active": "A host has an open alert of this kind.",
    "alert_silenced": "Every such alert is silenced.",
}
