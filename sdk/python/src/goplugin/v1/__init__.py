"""The messages of goplugin/v1/*.proto, which generated code imports from here."""
