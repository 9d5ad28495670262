"""`toolcrib sync`, which makes a project match its lock file, and reports or installs upgrades."""
