"""Makes the facts that an agent would read from resolved builds."""
