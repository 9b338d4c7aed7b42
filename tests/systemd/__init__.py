"""Runs the services under real systemd, in a Debian guest under QEMU."""
