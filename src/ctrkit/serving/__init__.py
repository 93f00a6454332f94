"""The HTTP server. It scores exports, so it needs no torch."""
