"""The rate limits that a provider's pace keeps to: tokens a minute, and what its replies say is left."""
