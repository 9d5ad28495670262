"""What a secret is, where named secrets come from, and masking them in results and logs."""
