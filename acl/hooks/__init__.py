"""Hooks, the outside services that rules ask. `gateway.hooks` asks them."""
