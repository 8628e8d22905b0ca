"""The models that make_gguf.py writes."""
