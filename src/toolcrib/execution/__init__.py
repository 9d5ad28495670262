"""The execution pipeline, with the authorization, grants and run log that it uses."""
