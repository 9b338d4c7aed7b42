"""Judging each distinct stack once.

A fleet holds the same few environments many times over, under other people's homes and other
names, on machines of the same few models. `gpufleet_compat.judge.cache_key` says what counts as
the same.
"""
