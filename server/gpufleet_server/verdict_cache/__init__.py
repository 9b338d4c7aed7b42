"""Verdicts, judged once for each distinct stack and kept in the database.

A stack is one normalised environment on one normalised host, as `gpufleet_compat.judge.cache_key`
defines them. Memory holds only summaries. Full verdicts are read when they are shown.
"""
