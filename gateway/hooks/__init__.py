"""Asking hooks about a call before it is sent, and about its result before it is given out."""
