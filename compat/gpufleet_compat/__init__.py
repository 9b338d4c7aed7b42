"""Turns facts into verdicts. It never reads the machine or opens a socket."""
