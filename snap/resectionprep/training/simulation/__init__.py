"""Simulated surgery in real scans."""
