"""Tokenization, stemming and term counts."""
