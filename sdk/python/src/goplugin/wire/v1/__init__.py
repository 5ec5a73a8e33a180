"""The messages of goplugin/wire/v1/wire.proto."""
