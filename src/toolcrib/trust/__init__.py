"""Signatures and signers, which identify the author of an item, and the approvals of what it may do."""
