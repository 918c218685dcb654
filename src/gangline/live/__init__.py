"""The API server: watches in, outbox out."""
