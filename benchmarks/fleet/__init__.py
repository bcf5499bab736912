"""Kills and scale, with the real programs on a real Mosquitto. Run: make bench-fleet"""
