"""Gemini and Gemini Live."""
