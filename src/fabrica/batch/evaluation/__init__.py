"""Finding the cheapest candidate that is good enough, on a random sample of the user's rows."""
