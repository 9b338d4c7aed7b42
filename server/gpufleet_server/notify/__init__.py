"""Notifications: channels, the text of messages, and the outbox."""
