"""Identity providers: logging in by OpenID Connect, and keeping mapped groups current."""
