"""What needs an admin's attention now, as one screen and as a weekly mail."""
