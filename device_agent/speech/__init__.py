"""Turns a recording into words, each with its times and a confidence. All that touches whisper.cpp is here."""
