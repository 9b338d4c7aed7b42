"""Makes the facts that an agent would read from those builds."""
