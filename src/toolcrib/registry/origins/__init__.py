"""The sources that an item can be installed from: the registry, the other space, a directory or a git repository."""
