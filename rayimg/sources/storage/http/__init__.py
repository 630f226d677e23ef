"""This package speaks HTTP(S). `client` decides what to ask and what answers mean; `curl` carries them."""
