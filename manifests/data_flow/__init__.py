"""Describing a connector: proposed answers, and the rules that follow from the answers."""
