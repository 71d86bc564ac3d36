"""Attention that leaves work out, written as ordinary ops: by a block mask, or by lengths."""
