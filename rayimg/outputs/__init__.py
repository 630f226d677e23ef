"""Using the result: look at it, sum it up, save it, train on it."""
