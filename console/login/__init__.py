"""The login pages: a password or an identity provider first, and then any second factor."""
