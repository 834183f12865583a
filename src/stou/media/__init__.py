"""Decoding, sampling and writing of video and audio."""
