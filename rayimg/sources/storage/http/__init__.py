"""HTTP(S). `client` decides what to ask and what the answers mean; `curl` carries the requests."""
