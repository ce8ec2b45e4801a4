"""Images and folders as read-only trees of files, and the clients for registries and the Docker engine.

Start at `filesystems.open_filesystem`. It finds the image (`archive`, `layout`, `storage`, `engine`,
`registry`), reads each layer once (`layers`, `tar`) into a cached index (`layer_index`, `indexer`), and
stacks the indexes into a `tree.Tree` (`layered`).
"""
