"""The server process: its addresses, background threads and scheduling."""
