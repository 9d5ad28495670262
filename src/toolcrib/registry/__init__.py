"""Shares items: publishing, installing and the lock file, and the registry's store, HTTP server and client.

`publishing` uploads an item as a package, which is the wire form of a bundle. `installer` writes the items that it
fetches from `origins` into a space, and pins them in the `lock_file`, from which `sync` restores them. A registry is a
`store`: either embedded, in a local SQLite file, or behind a team's `server`, whose client is `remote`.
"""
