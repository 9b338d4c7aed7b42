"""Compares gpufleet's verdicts with what real frameworks do on a stand-in driver."""
