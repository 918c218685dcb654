"""Reasons into words, and plans and reports into JSON, for the commands and the live scheduler alike."""
