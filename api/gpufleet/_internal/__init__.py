"""What the public API and the commands share. It is private, and prints only progress."""
