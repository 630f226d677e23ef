"""This package indexes tars and ZIPs, and reads their members in place."""
