"""The smallest fix for a finding: without root if possible, and sparing other environments."""
