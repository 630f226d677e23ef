"""Every output reads rows through this package, and writes files through it."""
