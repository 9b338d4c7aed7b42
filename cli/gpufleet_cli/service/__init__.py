"""What a service manager starts: systemd's units, and the Windows service's process."""
