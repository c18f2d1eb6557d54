"""The transformers that DCFormer can put behind its tokens."""
