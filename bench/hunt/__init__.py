"""The hunt for cliffs: seeded networks on which croft is far behind a peer, or scales badly."""
