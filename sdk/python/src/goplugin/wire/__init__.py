"""The messages that the runtime exchanges with its host. They are not part of the API."""
