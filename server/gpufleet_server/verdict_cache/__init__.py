"""Judging each distinct stack once.

A fleet repeats a few environments, under different owners and names, on a few models of machine.
`gpufleet_compat.judge.cache_key` defines what counts as the same.
"""
