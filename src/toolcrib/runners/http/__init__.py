"""HTTP APIs as tools: one request in a manifest, or the operations imported from an OpenAPI description."""
