"""Installing the agent and the server as services."""
