"""Tools, directives and knowledge: their models, their layout on disk, and their parsing and validation."""
