"""The composition root. Each module wires one feature; `root.Container` combines them."""
