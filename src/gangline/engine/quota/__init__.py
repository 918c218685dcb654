"""Who is owed what. `tree` arranges the queues, `books` keeps their use and shares, and `rights` is the law."""
