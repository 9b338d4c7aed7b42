"""Judging each distinct stack once.

A fleet holds the same few environments many times over, under other people's homes and other
names, on machines that differ in nothing that a rule reads. Those names are taken out, the rest
is judged, and the names are put back into the verdicts.
"""
