"""One module for each `PermissionKind`. Each defines a `SPEC`."""
