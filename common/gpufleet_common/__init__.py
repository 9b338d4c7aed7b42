"""What the agent, the server and the commands share: connections and private files."""
